//! Fork-join arenas.

use std::thread;

use pinwire::{Arena, Buf, Transport};

use crate::run;

fn elements(arena: Arena<u64>) -> Vec<u64> {
    arena.into_chunks().flat_map(|chunk| chunk.to_vec()).collect()
}

#[test]
fn allocations_are_zeroed_disjoint_and_outlive_later_ones() {
    // Leaves dirt in the pool.
    drop(Buf::from_iter([u64::MAX; 8192]));
    let arena = Arena::new();
    let lens = [1, 0, 8190, 2, 500_000, 3];
    let pieces = lens.map(|len| arena.alloc(len).unwrap());
    for (piece, mark) in pieces.into_iter().zip(1..) {
        assert!(piece.iter().all(|&element| element == 0));
        piece.fill(mark);
    }
    let marks = lens.into_iter().zip(1..).flat_map(|(len, mark)| std::iter::repeat_n(mark, len));
    assert!(elements(arena).into_iter().eq(marks));
}

#[test]
fn an_allocation_that_fails_leaves_the_arena_as_it_was() {
    let arena = Arena::new();
    arena.push(1).unwrap();
    assert_eq!(arena.alloc(usize::MAX).unwrap_err().kind(), std::io::ErrorKind::OutOfMemory);
    arena.push(2).unwrap();
    assert_eq!(elements(arena), [1, 2]);
}

#[test]
fn an_arena_with_no_elements_has_no_chunks() {
    let arena = Arena::<u64>::new();
    arena.alloc(0).unwrap();
    arena.join(arena.fork());
    assert_eq!(arena.into_chunks().len(), 0);
}

#[test]
fn scoped_threads_children_are_joined_in_order() {
    let arena = Arena::new();
    let first = arena.push(9).unwrap();
    thread::scope(|scope| {
        let fill = |numbers: std::ops::Range<u64>| {
            let child = arena.fork();
            scope.spawn(move || {
                numbers.for_each(|number| _ = child.push(number).unwrap());
                child
            })
        };
        for task in [1..10, 10..10, 10..100_000].map(fill) {
            arena.join(task.join().unwrap());
        }
    });
    arena.push(100_000).unwrap();
    *first = 0;
    assert!(elements(arena).into_iter().eq(0..=100_000));
}

#[test]
fn a_chunk_in_flight_outlives_its_arena() {
    run(Transport::Shm, 1, |world| {
        let (arena, mut child) = (Arena::new(), Arena::new());
        let build = |arena: &mut Arena<u64>| {
            let built = arena.alloc(8192).unwrap();
            built.iter_mut().zip(0..).for_each(|(element, number)| *element = number);
            built.as_ptr().addr()
        };
        let ((), address) = rayon::join(|| (), || build(&mut child));
        arena.join(child);
        let sending = world.to(0).start_send(arena.into_chunks().next().unwrap());
        // This would take the chunk's memory, had the arena freed it.
        Arena::<u64>::new().alloc(8192).unwrap().fill(7);
        assert!(world.from(0).recv_vec::<u64>()?.0.into_iter().eq(0..8192));
        assert_eq!(sending.wait()?.as_ptr().addr(), address);
        Ok(())
    });
}

#[test]
fn what_a_child_built_goes_to_another_rank_and_back_with_no_copy() {
    run(Transport::Shm, 2, |world| {
        if world.rank() == 1 {
            let (mut tail, _) = world.from(0).take::<u64>()?;
            tail.fill(7);
            world.to(0).give(tail)?;
            return world.barrier();
        }
        let (arena, child) = (Arena::new(), Arena::<u64>::new());
        let address = child.alloc(8192).unwrap().as_ptr().addr();
        arena.join(child);
        let mut chunk = arena.into_chunks().next().unwrap();
        world.to(1).give(chunk.split_off(1))?;
        let (tail, _) = world.from(1).take::<u64>()?;
        assert!(chunk.rejoin(tail).is_ok(), "a copy came back");
        assert_eq!((chunk.as_ptr().addr(), &chunk[1..]), (address, &[7; 8191][..]));
        world.barrier()
    });
}
