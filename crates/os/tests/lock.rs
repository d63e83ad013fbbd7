//! Who gets the fast way into the biased lock, on real threads.

use std::cell::Cell;
use std::hint::black_box;
use std::sync::LazyLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

use pinwire_os::lock::{BiasedLock, Guard, decline_favour};
use rustix::thread::{MembarrierCommand, membarrier};

/// Runs `test` on a thread of its own, and fails if that hangs.
fn with_deadline(test: fn()) {
    let (running, ended) = mpsc::channel::<()>();
    let runner = thread::spawn(move || {
        let _running = running;
        test();
    });
    let end = ended.recv_timeout(Duration::from_secs(120));
    assert_eq!(end, Err(RecvTimeoutError::Disconnected), "the test hangs");
    runner.join().unwrap_or_else(|failure| panic::resume_unwind(failure));
}

/// Also waits for the thread's locals to be destroyed, which the end of a scope does not.
fn on_another_thread(action: impl FnOnce() + Send) {
    thread::scope(|scope| scope.spawn(action).join().unwrap());
}

fn kernel_allows_favour() -> bool {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
}

fn win_favour<T>(lock: &BiasedLock<T>) {
    (0..1000).for_each(|_| drop(lock.lock()));
    assert_eq!(lock.is_favoured(), kernel_allows_favour());
}

#[test]
fn the_favour_moves_to_a_second_busy_thread_and_back() {
    with_deadline(|| {
        let lock = BiasedLock::new(());
        win_favour(&lock);
        on_another_thread(|| win_favour(&lock));
        assert!(!lock.is_favoured());
        win_favour(&lock);
    });
}

#[test]
fn the_favour_of_a_thread_that_has_ended_can_be_won_but_is_not_inherited() {
    with_deadline(|| {
        let lock = BiasedLock::new(());
        for _ in 0..10 {
            on_another_thread(|| {
                // This makes a seat, which the allocator would put where the last thread's was.
                drop(BiasedLock::new(()).lock());
                assert!(!lock.is_favoured());
                win_favour(&lock);
            });
        }
    });
}

#[test]
fn no_two_threads_hold_the_lock_together_while_the_favour_moves() {
    with_deadline(|| {
        let lock = BiasedLock::new(0u64);
        let add_slowly = || {
            let mut count = lock.lock();
            *count = (0..20).fold(*count, |seen, _| black_box(seen)) + 1;
        };
        let compete = || {
            let (mut added, may_win) = (0, kernel_allows_favour());
            for _ in 0..100 {
                while may_win && !lock.is_favoured() {
                    add_slowly();
                    added += 1;
                }
                (0..1000).for_each(|_| add_slowly());
                added += 1000;
                thread::yield_now();
            }
            added
        };
        let added: u64 = thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(compete)).map(|rival| rival.join().unwrap()).iter().sum()
        });
        assert_eq!(*lock.lock(), added);
    });
}

#[test]
fn a_favourite_of_two_locks_holds_each_until_its_own_guard_is_dropped() {
    with_deadline(|| {
        let locks = [BiasedLock::new(()), BiasedLock::new(())];
        let expect_free = |expected: [bool; 2]| {
            let look = || locks.each_ref().map(|lock| lock.lock_if_free().is_some());
            on_another_thread(|| assert_eq!(look(), expected));
        };
        locks.iter().for_each(win_favour);
        let (outer, inner) = (locks[0].lock(), locks[1].lock());
        assert!(!locks[1].is_favoured(), "it could enter a second time");
        expect_free([false, false]);
        drop(outer);
        expect_free([true, false]);
        drop(inner);
        expect_free([true, true]);
    });
}

#[test]
fn a_favourite_that_is_inside_one_lock_does_not_keep_others_out_of_another() {
    with_deadline(|| {
        let (held, free) = (BiasedLock::new(()), BiasedLock::new(()));
        win_favour(&held);
        win_favour(&free);
        let _held = held.lock();
        on_another_thread(|| drop(free.lock()));
    });
}

#[test]
fn a_destructor_of_a_thread_local_may_release_and_take_the_lock() {
    static LOCK: LazyLock<BiasedLock<u32>> = LazyLock::new(|| BiasedLock::new(0));
    struct Late(Cell<Option<Guard<'static, u32>>>);
    impl Drop for Late {
        fn drop(&mut self) {
            drop(self.0.take());
            (0..1000).for_each(|_| *LOCK.lock() += 1);
        }
    }
    thread_local!(static LATE: Late = const { Late(Cell::new(None)) });
    with_deadline(|| {
        // The order of first use decides whether the seat is destroyed before or after.
        for is_older_than_seat in [true, false] {
            on_another_thread(|| {
                if is_older_than_seat {
                    LATE.with(|_| ());
                }
                win_favour(&LOCK);
                LATE.with(|late| late.0.set(Some(LOCK.lock())));
            });
        }
        assert_eq!(*LOCK.lock(), 2000);
    });
}

#[test]
fn a_stand_in_never_becomes_the_favourite() {
    with_deadline(|| {
        decline_favour();
        let lock = BiasedLock::new(());
        (0..1000).for_each(|_| drop(lock.lock()));
        assert!(!lock.is_favoured());
    });
}

#[test]
fn a_thread_that_takes_the_lock_again_at_once_does_not_overtake_a_stand_in() {
    with_deadline(|| {
        let lock = BiasedLock::new(0);
        for round in 1..=50 {
            thread::scope(|scope| {
                let held = lock.lock();
                scope.spawn(|| {
                    decline_favour();
                    *lock.lock() = round;
                });
                while !lock.is_contended() {
                    thread::yield_now();
                }
                drop(held);
                assert_eq!(*lock.lock(), round);
            });
        }
    });
}

#[test]
fn a_forked_child_is_refused_an_inherited_lock_even_once_it_is_the_favourite_of_its_own() {
    with_deadline(|| {
        let inherited = BiasedLock::new(());
        win_favour(&inherited);
        // SAFETY: the child only allocates, which the C library allows, and uses locks of this crate.
        let child = unsafe { libc::fork() };
        assert!(child >= 0);
        if child == 0 {
            let own = BiasedLock::new(());
            (0..1000).for_each(|_| drop(own.lock()));
            let is_refused =
                inherited.lock_unless_inherited().is_none() && inherited.lock_if_free().is_none();
            let is_right = is_refused && own.is_favoured() == kernel_allows_favour();
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(i32::from(!is_right)) };
        }
        let mut status = -1;
        // SAFETY: `status` is writable.
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    });
}
