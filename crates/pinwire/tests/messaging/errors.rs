//! The kind and the text of each mistake's error.

use pinwire::{Any, Buf, Error, ErrorKind, Frozen};

use crate::harness::*;

const STAYS: &str = "The message is still there";

#[apply(on_every_transport!)]
fn a_wrong_type_names_both_sides_and_leaves_the_message(job: Job) {
    job.together(2, |world| {
        for count in [0].into_iter().chain(job.lengths().map(|len| len / 4)) {
            if world.rank() == 0 {
                meet(world);
                world.to(1).tag(7).send(&vec![1.5f32; count]).unwrap();
                continue;
            }
            let (from, mut room) = (world.from(0).tag(7), vec![0u32; count]);
            let early = from.start_recv_into(room.clone());
            meet(world);
            let results = [
                early.wait().map(drop),
                from.recv_into(&mut room).map(drop),
                from.try_recv_into(&mut room).map(drop),
                from.recv_vec::<u32>().map(drop),
                from.take::<u32>().map(drop),
            ];
            let text = format!(
                "rank 1 cannot receive rank 0's message with tag 7: it holds {count} × f32, but \
                 the receive asks for u32"
            );
            for result in results {
                assert_eq!(fails(result, ErrorKind::WrongType, &[&text, STAYS]).rank(), Some(0));
            }
            assert!(room.iter().all(|&element| element == 0));
            assert!(from.recv_vec::<f32>().unwrap().0 == vec![1.5; count]);
        }
    });
}

#[apply(on_every_transport!)]
fn a_short_buffer_names_both_lengths_and_leaves_the_message(job: Job) {
    job.together(2, |world| {
        for count in job.lengths().map(|len| len / 2) {
            if world.rank() == 0 {
                meet(world);
                world.to(1).send(&vec![7u16; count]).unwrap();
                continue;
            }
            let (from, mut room) = (world.from(0), vec![0u16; count - 1]);
            meet(world);
            let text = format!("it holds {count} × u16, but the buffer has room for {}", count - 1);
            let phrases = [&text, "use recv_vec", STAYS];
            fails(from.recv_into(&mut room), ErrorKind::ShortBuffer, &phrases);
            fails(from.try_recv_into(&mut room), ErrorKind::ShortBuffer, &phrases);
            let mut error =
                fails(from.start_recv_into(room).wait(), ErrorKind::ShortBuffer, &phrases);
            assert!(error.take_buffer() == Some(vec![0u16; count - 1]));
            assert!(from.recv_vec::<u16>().unwrap().0 == vec![7; count]);
        }
    });
}

#[apply(on_every_transport!)]
fn a_bad_rank_is_refused_at_once_and_nothing_is_sent(job: Job) {
    job.together(2, |world| {
        let other = 1 - world.rank();
        for rank in [2, usize::MAX] {
            let text = format!("names rank {rank}, but the group's ranks are 0 to 1");
            let refused = |result: Result<(), Error>| {
                let error = fails(result, ErrorKind::BadRank, &[&text]);
                assert_eq!(error.rank(), Some(rank));
                error
            };
            let (to, from, buf) = (world.to(rank), world.from(rank), || pattern_buf(world, 0, 8));
            refused(world.transport_to(rank).map(drop));
            refused(to.send(&[0u8]));
            refused(to.try_send(&[0u8]).map(drop));
            refused(to.send_value(&0));
            refused(from.recv_into(&mut [0u8]).map(drop));
            refused(from.try_recv_into(&mut [0u8]).map(drop));
            refused(from.recv_value::<u8>().map(drop));
            refused(from.try_probe().map(drop));
            refused(from.claim().map(drop));
            refused(world.exchange(rank, other).send_recv(&[0u8], &mut [0]).map(drop));
            refused(world.exchange(other, rank).send_recv(&[0u8], &mut [0]).map(drop));

            let mut error = refused(to.give(buf()));
            assert!(error.take_buffer::<Vec<u8>>().is_none());
            assert_pattern(&error.take_buffer::<Buf<u8>>().unwrap(), 0, 8);
            assert!(error.take_buffer::<Buf<u8>>().is_none());
            let mut error = refused(to.start_send(buf().freeze()).wait().map(drop));
            assert_pattern(&error.take_buffer::<Frozen<u8>>().unwrap(), 0, 8);
            let mut error = refused(from.start_recv_into(buf()).wait().map(drop));
            assert_pattern(&error.take_buffer::<Buf<u8>>().unwrap(), 0, 8);
        }
        meet(world);
        assert_eq!(world.from(Any).try_probe().unwrap(), None);
    });
}

#[apply(on_every_transport!)]
fn a_receive_allocates_up_to_its_limit_and_no_more(job: Job) {
    job.with(|settings| settings.receive_limit(1000)).pair(
        |world| {
            for len in [1000, 1001, job.large()] {
                world.to(1).send(&pattern(0, len)).unwrap();
            }
            world.to(1).send_value(&"x".repeat(1000)).unwrap();
        },
        |world| {
            let from = world.from(0);
            expect_pattern(world, 0, 0, 1000);
            for len in [1001, job.large()] {
                let text = format!("it has {len} bytes, and a receive allocates 1000 at most");
                let phrases = [&text, "PINWIRE_RECEIVE_LIMIT", STAYS];
                fails(from.recv_vec::<u8>(), ErrorKind::Limit, &phrases);
                fails(from.take::<u8>(), ErrorKind::Limit, &phrases);
                assert_pattern(&from.start_recv_into(vec![0; len]).wait().unwrap().0, 0, len);
            }
            fails(from.recv_value::<String>(), ErrorKind::Limit, &["PINWIRE_RECEIVE_LIMIT"]);
        },
    );
}

#[apply(on_every_transport!)]
fn try_recv_into_refuses_a_message_that_the_budget_cannot_store(job: Job) {
    job.with(|settings| settings.budget(10_000)).pair(
        |world| world.to(1).send(&pattern(0, 20_000)).unwrap(),
        |world| {
            world.from(0).probe().unwrap();
            let result = world.from(0).try_recv_into(&mut [0u8; 20_000]);
            fails(result, ErrorKind::Limit, &["20000 bytes", "PINWIRE_BUDGET", STAYS]);
            expect_pattern(world, 0, 0, 20_000);
        },
    );
}

#[apply(on_every_transport!)]
fn calls_that_cannot_work_say_why(job: Job) {
    job.together(2, |world| {
        let result = world.to(0).synchronous().try_send(&[0u8]);
        fails(result, ErrorKind::BadArgument, &["cannot be synchronous", "use start_send"]);
        for len in [usize::MAX, usize::MAX / 8, usize::MAX / 16] {
            let text = format!("cannot allocate {len} × u64");
            fails(world.alloc::<u64>(len), ErrorKind::OutOfMemory, &[&text]);
            fails(world.alloc_from((0..len).map(|_| 0u64)), ErrorKind::OutOfMemory, &[&text]);
        }
    });
}

#[test]
fn an_error_survives_boxing_and_shows_its_text_when_unwrapped() {
    let fail = |world: pinwire::Group| -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        Ok(world.to(1).send(&[0u8])?)
    };
    let boxed = pinwire_sim::deadline(AMPLE, move || pinwire::local(1, fail));
    let error = boxed.unwrap().remove(0).unwrap_err().downcast::<Error>().unwrap();
    assert_eq!(
        format!("{error:?}"),
        "rank 0 names rank 1, but the group's ranks are 0 to 0 (BadRank)"
    );
}

#[test]
fn an_io_error_converts_and_keeps_its_text() {
    let grow = || -> pinwire::Result<()> { Ok(Buf::default().resize(usize::MAX, 0u64)?) };
    fails(grow(), ErrorKind::OutOfMemory, &["out of memory"]);
    let error = Error::from(std::io::Error::other("the disk is full"));
    assert_eq!((error.kind(), error.to_string()), (ErrorKind::Io, "the disk is full".into()));
}
