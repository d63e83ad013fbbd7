//! Small buffers of the global pool. The tests count its blocks, so they take turns.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;

use pinwire_memory::{Pool, Span};

fn alloc(len: usize) -> Span {
    Pool::global().alloc_zeroed(len).unwrap()
}

fn blocks_out() -> usize {
    Pool::global().blocks_out()
}

/// Runs `body` on a thread of its own, after whose end every block must be back.
fn alone(body: fn()) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    thread::spawn(body).join().unwrap();
    assert_eq!(blocks_out(), 0);
}

#[test]
fn small_buffers_are_zeroed_aligned_and_disjoint_whichever_thread_frees_them() {
    fn work(seed: u64, shared: &Mutex<Vec<(u8, Span)>>) {
        let mut dice = fastrand::Rng::with_seed(seed);
        for mark in (1..=u8::MAX).cycle().take(20_000) {
            let scale = dice.u32(..=12);
            let mut span = alloc(dice.usize(1..=1 << scale));
            assert!(span.as_ptr().addr().is_multiple_of(span.len().next_power_of_two()));
            assert!(span.iter().all(|&byte| byte == 0), "seed {seed}");
            span.fill(mark);
            let mut held = shared.lock().unwrap();
            held.push((mark, span));
            if held.len() > 1000 {
                let (mark, span) = held.swap_remove(dice.usize(..1000));
                drop(held);
                assert!(span.iter().all(|&byte| byte == mark), "seed {seed}");
            }
        }
    }
    alone(|| {
        static SHARED: Mutex<Vec<(u8, Span)>> = Mutex::new(Vec::new());
        for worker in [1, 2, 3].map(|seed| thread::spawn(move || work(seed, &SHARED))) {
            worker.join().unwrap();
        }
        SHARED.lock().unwrap().clear();
    });
}

#[test]
fn many_small_buffers_take_one_block_and_a_thread_keeps_one_of_each_size() {
    alone(|| {
        let spans: Vec<_> = (0..6300).map(|_| alloc(64)).collect();
        assert_eq!(blocks_out(), 100);
        drop(spans);
        assert_eq!(blocks_out(), 1);
        drop(Vec::from_iter((1..=4096).map(alloc)));
        assert_eq!(blocks_out(), 7);
    });
}

#[test]
fn the_room_around_buffers_that_stay_is_used_again() {
    alone(|| {
        let burst = |_| Vec::from_iter((0..640).map(|_| alloc(64))).into_iter().step_by(64);
        let kept: Vec<_> = (0..100).flat_map(burst).collect();
        assert!(blocks_out() <= 40, "{} blocks hold {} buffers", blocks_out(), kept.len());
    });
}

#[test]
fn threads_that_end_pass_their_slabs_on() {
    alone(|| {
        let kept: Vec<_> = (0..40).map(|_| thread::spawn(|| alloc(64)).join().unwrap()).collect();
        assert_eq!(BTreeSet::from_iter(kept.iter().map(|span| span.as_ptr())).len(), 40);
        assert_eq!(blocks_out(), 1);
    });
}

#[test]
fn a_thread_can_allocate_while_it_ends() {
    struct Late(mpsc::Sender<Span>);
    impl Drop for Late {
        fn drop(&mut self) {
            self.0.send(alloc(8)).unwrap();
        }
    }
    thread_local!(static LATE: Cell<Option<Late>> = const { Cell::new(None) });
    alone(|| {
        let (sender, receiver) = mpsc::channel();
        // Destructors run in reverse order, so the thread's slabs go first.
        let work = || (LATE.set(Some(Late(sender))), drop(alloc(8)));
        thread::spawn(work).join().unwrap();
        assert_eq!(receiver.try_recv().unwrap()[..], [0; 8]);
    });
}

#[test]
fn a_forked_child_takes_no_slot_of_its_parents() {
    alone(|| {
        let (mut inherited, mut status) = (alloc(64), 0);
        let region = inherited.place().unwrap().region.id();
        inherited.fill(1);
        // SAFETY: the child only allocates, and ends within its alarm with no destructor run.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(60);
                drop(inherited);
                let is_own = alloc(64).place().is_some_and(|place| place.region.id() != region);
                libc::_exit((!is_own).into());
            }
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
        }
        assert_eq!((status, &inherited[..]), (0, &[1; 64][..]));
    });
}
