//! What a window promises on every transport, with ranks as threads.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::pin::pin;
use std::sync::{Arc, Barrier};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use pinwire::{ErrorKind, Transport, wait_all};

use crate::hash_table::Table;
use crate::mutex::Mutex;
use crate::pack::{Particle, migrate, particles_of};
use crate::run;

pub(crate) fn every_size_and_offset_is_copied_exactly(transport: Transport) {
    const LEN: usize = 300_000;
    run(transport, 2, |world| {
        let (window, other) = (world.window::<u8>(LEN)?, 1 - world.rank());
        let mut model = vec![0; LEN];
        let lens = [0, 1, 7, 8, 9, 200, 8191, 8192, 8193, 70_000, LEN - 13];
        let cases = lens.into_iter().flat_map(|len| [(0, len), (5, len), (LEN - len, len)]);
        for (case, (index, len)) in cases.enumerate() {
            let bytes: Vec<_> = (0..len).map(|at| ((at + case) % 251) as u8).collect();
            model[index..][..len].copy_from_slice(&bytes);
            let buf = world.alloc_from(bytes.iter().copied())?;
            match case % 4 {
                0 => window.put(other, index, &bytes)?,
                1 => assert!(window.start_put(other, index, bytes.clone()).wait()? == bytes),
                2 => assert!(*window.start_put(other, index, buf).wait()? == bytes),
                _ => assert!(*window.start_put(other, index, buf.freeze()).wait()? == bytes),
            }
            // With its neighbours, which must be as they were.
            let around = index.saturating_sub(3)..LEN.min(index + len + 3);
            let mut slice = vec![0; around.len()];
            window.get(other, around.start, &mut slice)?;
            let buf = window.start_get(other, around.start, world.alloc(around.len())?).wait()?;
            assert!(slice == model[around] && *buf == slice, "{len} bytes at {index}");
        }
        window.sync()?;
        assert!(window.start_get(world.rank(), 0, vec![0; LEN]).wait()? == model);
        window.close()
    });
}

pub(crate) fn ranks_that_share_a_word_keep_each_others_bytes(transport: Transport) {
    run(transport, 4, |world| {
        let (window, me) = (world.window::<u16>(4)?, world.rank());
        let mut seen = [0; 4];
        for round in 1..=200 {
            window.put(0, me, &[round])?;
            window.get(0, 0, &mut seen)?;
            assert_eq!(seen[me], round);
        }
        window.sync()?;
        window.get(0, 0, &mut seen)?;
        assert_eq!(seen, [200; 4]);
        window.close()
    });
}

#[test]
fn a_word_that_the_cpu_copies_never_tears() {
    [Transport::Shm, Transport::Tcp].into_iter().for_each(race_gets_with_puts);
}

fn race_gets_with_puts(transport: Transport) {
    run(transport, 3, |world| {
        let (window, mut words) = (world.window::<u64>(20_000)?, vec![0; 20_000]);
        for round in 0..100 {
            if world.rank() == 1 {
                window.put(0, 0, &vec![u64::from_ne_bytes([round; 8]); 20_000])?;
            } else {
                window.get(0, 0, &mut words)?;
                assert!(words.iter().all(|word| word.rotate_left(8) == *word));
            }
        }
        window.close()
    });
}

pub(crate) fn a_flush_covers_dropped_requests(transport: Transport) {
    const COUNT: usize = 500;
    run(transport, 2, |world| {
        let window = world.window::<u64>(COUNT + 1)?;
        if world.rank() == 0 {
            for index in 0..COUNT {
                drop(window.start_put(1, index, vec![index as u64]));
                drop(window.start_get(1, index, vec![0]));
                let mut addition = window.start_fetch_add(1, COUNT, 1);
                assert!(!addition.cancel());
            }
            window.flush(1)?;
            world.to(1).send::<u8>(&[])?;
        } else {
            world.from(0).recv_vec::<u8>()?;
            let all = window.start_get(1, 0, vec![0; COUNT + 1]).wait()?;
            assert!(all.into_iter().eq(0..=COUNT as u64));
        }
        window.close()
    });
}

pub(crate) fn requests_are_futures(transport: Transport) {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    run(transport, 2, |world| {
        let (window, other) = (world.window::<u64>(2)?, 1 - world.rank());
        let mut task = pin!(async {
            window.start_put(other, 0, vec![5, 6]).await?;
            let old = window.start_fetch_add(other, 1, u64::MAX).await?;
            window.start_get(other, 0, vec![0; 2]).await.map(|all| (old, all))
        });
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let seen = loop {
            match task.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(seen) => break seen?,
                Poll::Pending => thread::park(),
            }
        };
        assert_eq!(seen, (6, vec![5, 5]));
        window.sync()
    });
}

pub(crate) fn one_rank_wins_each_swap(transport: Transport) {
    let wins = run(transport, 3, |world| {
        let (window, mark) = (world.window::<u64>(100)?, world.rank() as u64 + 1);
        let swap = |index| window.start_compare_and_swap(index % 3, index, 0, mark);
        let found = wait_all((0..100).map(swap).collect::<Vec<_>>())?;
        for (index, &found) in found.iter().enumerate() {
            let winner = if found == 0 { mark } else { found };
            assert_eq!(window.compare_and_swap(index % 3, index, 0, 9)?, winner);
        }
        window.close().map(|()| found.iter().filter(|&&found| found == 0).count())
    });
    assert_eq!(wins.iter().sum::<usize>(), 100);
}

pub(crate) fn an_access_out_of_bounds_is_an_error_that_messaging_survives(transport: Transport) {
    run(transport, 2, |world| {
        let (me, other) = (world.rank(), 1 - world.rank());
        let window = world.window::<u64>(3 * me)?;
        assert_eq!((window.len_at(0)?, window.len_at(1)?), (0, 3));
        let mut refused = window.start_put(1, 2, vec![1, 2]).wait().unwrap_err();
        assert_eq!(refused.take_buffer(), Some(vec![1u64, 2]));
        assert!(refused.to_string().contains("2 × u64 at index 2 of rank 1's window, which has 3"));
        for error in [
            refused,
            window.get(1, 4, &mut []).unwrap_err(),
            window.get(0, 0, &mut [0]).unwrap_err(),
            window.put(1, usize::MAX, &[1, 2]).unwrap_err(),
            window.fetch_add(1, 3, 1).unwrap_err(),
            window.compare_and_swap(1, usize::MAX / 8 + 1, 0, 1).unwrap_err(),
        ] {
            assert_eq!(error.kind(), ErrorKind::OutOfBounds, "{error}");
        }
        assert_eq!(window.flush(2).unwrap_err().kind(), ErrorKind::BadRank);
        window.sync()?;
        assert_eq!(window.start_get(1, 0, vec![9; 3]).wait()?, [0; 3]);
        world.to(other).send(&[me])?;
        assert_eq!(world.from(other).recv_vec::<usize>()?.0, [other]);
        window.close()
    });
}

pub(crate) fn ranks_that_disagree_or_lack_memory_all_get_an_error(transport: Transport) {
    run(transport, 3, |world| {
        let is_odd = world.rank() == 1;
        let made = if is_odd { world.window::<f64>(1).err() } else { world.window::<u64>(1).err() };
        let error = made.unwrap();
        assert_eq!(error.kind(), ErrorKind::WrongType);
        assert!(["f64", "u64"].iter().all(|name| error.to_string().contains(name)), "{error}");

        for len in [usize::MAX, usize::MAX / 16] {
            let error = world.window::<u64>(if is_odd { len } else { 1 }).unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::OutOfMemory, Some(1)));
        }
        world.window::<u64>(1)?.close()
    });
}

pub(crate) fn a_window_is_served_while_its_owner_makes_no_call(transport: Transport) {
    let done = Barrier::new(2);
    run(transport, 2, move |world| {
        let window = world.window::<u64>(2)?;
        if world.rank() == 0 {
            window.put(1, 0, &[7])?;
            assert_eq!(window.fetch_add(1, 1, 8)?, 0);
            assert_eq!(window.start_get(1, 0, vec![0; 2]).wait()?, [7, 8]);
        }
        done.wait();
        window.close()
    });
}

pub(crate) fn a_dropped_window_stays_open_to_the_others(transport: Transport) {
    run(transport, 2, |world| {
        let window = Some(world.window::<u64>(1)?).filter(|_| world.rank() == 0);
        world.barrier()?;
        if let Some(window) = window {
            window.put(1, 0, &[4])?;
            assert_eq!(window.fetch_add(1, 0, 1)?, 4);
            let late = window.start_get(1, 0, vec![0]);
            window.close()?;
            assert_eq!(late.wait()?, [5]);
        }
        world.barrier()
    });
}

pub(crate) fn a_rank_that_has_left_is_an_error(transport: Transport) {
    run(transport, 2, |world| {
        let window = world.window::<u64>(1)?;
        if world.rank() == 1 {
            return Ok(());
        }
        assert_eq!(world.from(1).recv_vec::<u8>().unwrap_err().kind(), ErrorKind::PeerLeft);
        assert_eq!(window.get(1, 0, &mut [0]).unwrap_err().kind(), ErrorKind::PeerLeft);
        window.close()
    });
}

pub(crate) fn a_rank_can_leave_while_another_keeps_getting(transport: Transport) {
    // Together the gets are far more than a socket holds, so the owner always owes an answer.
    let len = if transport == Transport::Tcp { 4 << 20 } else { 1 << 12 };
    run(transport, 2, move |world| {
        let window = world.window::<u8>(len)?;
        if world.rank() == 1 {
            world.from(0).recv_vec::<u8>()?;
            drop(window);
            return world.close();
        }
        let mut gets: VecDeque<_> = (0..8).map(|_| window.start_get(1, 0, vec![0; len])).collect();
        world.to(1).send::<u8>(&[])?;
        let error = loop {
            match gets.pop_front().unwrap().wait() {
                Ok(buffer) => gets.push_back(window.start_get(1, 0, buffer)),
                Err(error) => break error,
            }
        };
        assert_eq!(error.kind(), ErrorKind::PeerLeft, "{error}");
        Ok(())
    });
}

pub(crate) fn a_shrink_ends_a_close_that_waits_for_the_rank_that_shrinks(transport: Transport) {
    run(transport, 2, |world| {
        let window = world.window::<u64>(1)?;
        if world.rank() == 0 {
            world.to(1).send::<u8>(&[])?;
            assert_eq!(window.close().unwrap_err().kind(), ErrorKind::Revoked);
        } else {
            world.from(0).recv_vec::<u8>()?;
        }
        world.shrink()?.window::<u64>(1)?.close()
    });
}

pub(crate) fn a_shrink_stops_a_rank_that_spins_on_a_word(transport: Transport) {
    let is_open = Barrier::new(3);
    run(transport, 3, move |world| {
        let window = world.window::<u64>(1)?;
        is_open.wait();
        match world.rank() {
            0 => assert_eq!(world.from(2).recv_vec::<u8>().unwrap_err().rank(), Some(2)),
            1 => {
                let mut tries = std::iter::repeat_with(|| window.compare_and_swap(0, 0, 1, 2));
                assert_eq!(tries.find_map(Result::err).unwrap().kind(), ErrorKind::Revoked);
                assert_eq!(window.flush(0).unwrap_err().kind(), ErrorKind::Revoked);
            }
            _ => return Ok(()),
        }
        world.shrink()?.barrier()
    });
}

pub(crate) fn ranks_enter_the_mutex_in_the_order_in_which_they_asked(transport: Transport) {
    let places = run(transport, 4, |world| {
        let mut mutex = Mutex::new(&world)?;
        if world.rank() != 0 {
            world.from(0).recv_vec::<u8>()?;
        }
        let mut guard = mutex.lock()?;
        if world.rank() == 0 {
            for (rank, tickets) in [(3, 2), (1, 3), (2, 4)] {
                world.to(rank).send::<u8>(&[])?;
                while guard.tickets()? < tickets {
                    thread::yield_now();
                }
            }
        }
        let place = guard.get()?;
        guard.set(place + 1)?;
        drop(guard);
        mutex.close().map(|()| place)
    });
    assert_eq!(places, [0, 2, 3, 1]);
}

pub(crate) fn the_hash_table_finds_what_any_rank_inserted(transport: Transport) {
    let number = |number| NonZeroU64::new(number).unwrap();
    run(transport, 3, move |world| {
        // Full enough to collide and wrap around, and every rank races for every other key.
        let table = Table::new(&world, 48)?;
        for key in (1..=120).filter(|key| key % 2 == 0 || key % 3 == world.rank() as u64) {
            assert!(table.insert(number(key), number(7 * key))?);
        }
        world.barrier()?;
        for key in 1..=150 {
            assert_eq!(table.get(number(key))?, (key <= 120).then(|| number(7 * key)));
        }
        world.barrier()?;
        let more = (121..200).map(|key| table.insert(number(key), number(1)));
        let taken = more.collect::<Result<Vec<_>, _>>()?.into_iter().filter(|&it| it).count();
        assert!(taken <= 3 * 48 - 120, "the table took more keys than it has slots");
        table.close()
    });
}

pub(crate) fn packed_particles_arrive_in_order(transport: Transport) {
    run(transport, 2, |world| {
        let chunks = migrate(&world, &particles_of(world.rank(), 150_000)).unwrap();
        let sent = particles_of(1 - world.rank(), 150_000).into_iter().filter(Particle::is_leaving);
        assert!(chunks.len() > 1 && chunks.iter().flatten().copied().eq(sent));
        Ok(())
    });
}
