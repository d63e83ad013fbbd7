//! Memory that the program already has: any owner, registered allocations, and `Pod` types.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use glam::{Vec3, Vec4};
use pinwire::{AsPlain, Buf, Buffer, BufferMut, ErrorKind, Frozen, Group, Sum, wait_all};

use crate::harness::*;

/// Trades `outgoing` for the same elements, and returns both buffers.
fn trade<I, O>(world: &Group, outgoing: I, incoming: O) -> (I, O)
where
    I: Buffer<Element = u8> + AsRef<[u8]>,
    O: BufferMut<Element = u8> + AsRef<[u8]>,
{
    let other = 1 - world.rank();
    let both = (world.to(other).start_send(outgoing), world.from(other).start_recv_into(incoming));
    let (outgoing, (incoming, _)) = wait_all(both).unwrap();
    assert!(outgoing.as_ref() == incoming.as_ref());
    (outgoing, incoming)
}

#[apply(on_every_transport!)]
fn boxes_arrays_and_arcs_are_buffers_and_come_back_as_they_went(job: Job) {
    job.together(2, |world| {
        for len in job.lengths() {
            let (shared, boxed): (Arc<[u8]>, Box<[u8]>) =
                (pattern(0, len).into(), vec![0; len].into());
            let address = boxed.as_ptr();
            let (back, boxed) = trade(world, shared.clone(), boxed);
            assert!(Arc::ptr_eq(&back, &shared) && Arc::strong_count(&shared) == 2);
            assert_eq!(trade(world, boxed, vec![0; len]).0.as_ptr(), address);
        }
        trade(world, [7; 3], [0; 3]);
        trade(world, [7; 40_000], [0; 40_000]);
        trade(world, [], []);

        assert_eq!(world.start_all_reduce(Box::new([1, 2]), Sum).wait().unwrap(), Box::new([2, 4]));
        let (part, whole) = world.start_all_gather(Arc::from([5u8]), [0; 2]).wait().unwrap();
        assert_eq!((&part[..], whole), (&[5][..], [5; 2]));
        let refused = world.to(9).start_send([1u8, 2]).wait();
        assert_eq!(fails(refused, ErrorKind::BadRank, &[]).take_buffer(), Some([1u8, 2]));
    });
}

#[apply(on_every_transport!)]
fn bytes_and_a_mapped_file_are_sent_where_they_lie(job: Job) {
    job.together(2, |world| {
        let (len, mut file) = (job.large(), tempfile::tempfile().unwrap());
        std::io::Write::write_all(&mut file, &pattern(0, len)).unwrap();
        #[expect(unsafe_code)]
        // SAFETY: nothing else has the file.
        let map = unsafe { memmap2::Mmap::map(&file) }.unwrap();
        let bytes = bytes::Bytes::from(pattern(0, len));
        let addresses = [map.as_ptr(), bytes.as_ptr()];
        let both = [Frozen::from_owner(map), Frozen::from_owner(bytes)];
        for (frozen, address) in both.into_iter().zip(addresses) {
            assert_eq!(frozen.as_ptr(), address);
            trade(world, frozen.slice(3..), vec![0; len - 3]);
            assert!(frozen.thaw().is_err(), "an owner's memory became writable");
        }
    });
}

#[apply(on_every_transport!)]
fn an_owner_is_asked_for_its_elements_once_and_after_it_has_moved(job: Job) {
    /// Its elements are inside it, and each answer is shorter than the last.
    struct Fickle([u8; 50_000], AtomicUsize);

    impl AsRef<[u8]> for Fickle {
        fn as_ref(&self) -> &[u8] {
            &self.0[self.1.fetch_add(1000, Ordering::Relaxed)..]
        }
    }

    job.together(2, |world| {
        let fickle = Fickle(pattern(0, 50_000).try_into().unwrap(), AtomicUsize::new(0));
        let (back, _) = trade(world, Frozen::from_owner(fickle), vec![0; 50_000]);
        assert_pattern(&back, 0, 50_000);
    });
}

#[apply(on_every_transport!)]
fn an_owners_destructor_may_call_the_library_and_may_panic(job: Job) {
    struct Noisy(Vec<u8>, Group, mpsc::Sender<()>);

    impl AsRef<[u8]> for Noisy {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    impl Drop for Noisy {
        fn drop(&mut self) {
            self.1.counters(1).unwrap();
            self.2.send(()).unwrap();
            std::panic::resume_unwind(Box::new(()));
        }
    }

    let len = job.large();
    job.pair(
        |world| {
            let (dropped, drops) = mpsc::channel();
            let noisy =
                || Frozen::from_owner(Noisy(pattern(0, len), world.clone(), dropped.clone()));
            drop(world.to(1).start_send(noisy()));
            let in_value = noisy();
            let sending = world.to(1).start_send_value(&in_value);
            drop((in_value, sending));
            meet(world);
            (0..2).for_each(|_| drops.recv_timeout(AMPLE).unwrap());
        },
        |world| {
            meet(world);
            expect_pattern(world, 0, 0, len);
            assert_pattern(&world.from(0).recv_value::<Frozen<u8>>().unwrap().0, 0, len);
        },
    );
}

#[apply(on_every_transport!)]
fn a_registered_vec_travels_where_it_lies_and_can_be_had_back(job: Job) {
    job.together(2, |world| {
        let other = 1 - world.rank();
        for len in [0].into_iter().chain(job.lengths()) {
            let mut own = Vec::with_capacity(len + 9);
            own.extend(pattern(0, len));
            let shape = (own.as_ptr(), own.capacity());
            let [own, room] = [own, vec![0; len]].map(|vec| world.register(vec).unwrap());
            let (mut own, room) = trade(world, own, room);
            let tail = own.split_off(len / 2);
            own.rejoin(tail).unwrap();
            let own = own.freeze().thaw().unwrap().into_vec();
            assert_eq!((own.as_ptr(), own.capacity()), shape);
            assert_pattern(&own, 0, len);

            let giving = world.to(other).start_give(room);
            assert_pattern(&world.from(other).take().unwrap().0, 0, len);
            giving.wait().unwrap();
        }
        let mut numbers = world.register(vec![1u32; job.large()]).unwrap();
        let address = numbers.as_ptr();
        world.all_reduce(&mut numbers, Sum).unwrap();
        assert!(numbers.as_ptr() == address && numbers == vec![2; job.large()]);
        let tail = numbers.split_off(5);
        assert_eq!((Vec::from(numbers), tail.into_vec().len()), (vec![2; 5], job.large() - 5));
    });
}

#[apply(on_every_transport!)]
fn a_send_from_a_buf_waits_for_a_receive_no_sooner_than_one_from_a_vec(job: Job) {
    let len = if job.is_slow() { 32 << 10 } else { 100_000 };
    job.pair(
        |world| {
            let buf = pattern_buf(world, 0, len);
            world.to(1).send(&buf).unwrap();
            meet(world);
        },
        |world| {
            meet(world);
            expect_pattern(world, 0, 0, len);
        },
    );
}

#[apply(on_every_transport!)]
fn pod_types_travel_as_they_are_and_go_by_name(job: Job) {
    job.together(2, |world| {
        let (other, points) = (1 - world.rank(), [Vec3::X, Vec3::Y, Vec3::Z, Vec3::ONE]);
        (0..2).for_each(|_| world.to(other).send(AsPlain::slice(&points)).unwrap());
        fails(
            world.from(other).recv_vec::<AsPlain<Vec4>>(),
            ErrorKind::WrongType,
            &["Vec3", "Vec4"],
        );
        fails(world.from(other).recv_vec::<AsPlain<glam::IVec3>>(), ErrorKind::WrongType, &[]);
        let mut arrived = [Vec3::ZERO; 4];
        world.from(other).recv_into(AsPlain::slice_mut(&mut arrived)).unwrap();
        assert_eq!(arrived, points);
        let receiving = world.from(other).start_recv_into(AsPlain::vec(vec![Vec3::ZERO; 4]));
        assert_eq!(AsPlain::unwrap_vec(receiving.wait().unwrap().0), points);
        world.all_reduce_with(AsPlain::slice_mut(&mut arrived), |a, b| AsPlain(a.0 + b.0)).unwrap();
        assert_eq!(arrived[3], Vec3::splat(2.0));
    });
}

#[test]
fn bufs_clone_and_compare_and_tags_are_keys() {
    let buf: Buf<u32> = (0..5).collect();
    let mut copy = buf.clone();
    assert!(copy == buf && copy == [0, 1, 2, 3, 4] && copy.as_ptr() != buf.as_ptr());
    copy[0] = 9;
    assert!(copy != buf && buf.freeze() == vec![0, 1, 2, 3, 4]);
    let tags = std::collections::HashSet::from([1, 2, 1].map(pinwire::Tag::<f64>::new));
    assert_eq!(tags.len(), 2);
}
