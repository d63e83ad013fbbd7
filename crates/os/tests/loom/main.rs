//! Runs the biased lock, as shipped, through the interleavings and weak-memory outcomes that `loom`
//! finds. Two holders at once, or a holder that misses the last one's writes, show as a data race.

// The lock's paths into these crates lead here instead, and so to `primitives`.
extern crate self as rustix;
extern crate self as std;
extern crate std as real_std;

#[macro_use]
mod primitives;
#[allow(dead_code, unused_imports, unreachable_pub, reason = "the model does not fork")]
#[path = "../../src/lock/mod.rs"]
mod lock;

use loom::cell::UnsafeCell;
use loom::thread::JoinHandle;
use real_std::*;

use crate::lock::{BiasedLock, Guard, decline_favour};
use crate::primitives::{barrier, fork, sync, thread};
use crate::sync::Arc;
use crate::time::{Duration, Instant};

type Counter = Arc<BiasedLock<UnsafeCell<u32>>>;

fn check(preemptions: usize, scenario: fn()) {
    let start = Instant::now();
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(move || {
        assert!(start.elapsed() < Duration::from_secs(300), "the model is too large");
        scenario();
    });
}

/// Returns the new count.
fn add(guard: &Guard<'_, UnsafeCell<u32>>) -> u32 {
    // SAFETY: loom runs one thread at a time, and panics first if this access races with another.
    guard.with_mut(|count| unsafe {
        *count += 1;
        *count
    })
}

fn add_times(counter: &Counter, times: u32) {
    for _ in 0..times {
        add(&counter.lock());
    }
}

/// A counter at zero that favours this thread.
fn favoured_counter() -> Counter {
    let counter = Counter::new(BiasedLock::new(UnsafeCell::new(0)));
    (0..=barrier::COST_IN_MUTEX_USES).for_each(|_| drop(counter.lock()));
    assert!(counter.is_favoured());
    counter
}

fn spawn<R: 'static>(counter: &Counter, action: fn(&Counter) -> R) -> JoinHandle<R> {
    let counter = counter.clone();
    loom::thread::spawn(move || action(&counter))
}

fn total(counter: &Counter) -> u32 {
    assert!(!counter.is_contended());
    add(&counter.lock()) - 1
}

#[test]
fn an_intruder_and_the_favourite_exclude_each_other() {
    check(5, || {
        let counter = favoured_counter();
        let intruder = spawn(&counter, |counter| add_times(counter, 1));
        add_times(&counter, 1);
        add(&counter.lock_unless_inherited().unwrap());
        intruder.join().unwrap();
        assert_eq!(total(&counter), 3);
    });
}

#[test]
fn a_second_intruder_does_not_slip_in_while_the_first_withdraws_the_favour() {
    check(2, || {
        let counter = favoured_counter();
        let intruders = [(); 2].map(|()| spawn(&counter, |counter| add_times(counter, 1)));
        add_times(&counter, 1);
        intruders.into_iter().for_each(|intruder| intruder.join().unwrap());
        assert_eq!(total(&counter), 3);
    });
}

#[test]
fn the_favour_moves_between_two_busy_threads() {
    check(3, || {
        let counter = favoured_counter();
        let rival = spawn(&counter, |counter| add_times(counter, 3));
        add_times(&counter, 3);
        rival.join().unwrap();
        assert_eq!(total(&counter), 6);
    });
}

#[test]
fn a_lock_that_looked_free_is_still_taken_alone() {
    check(5, || {
        let counter = favoured_counter();
        let intruder =
            spawn(&counter, |counter| counter.lock_if_free().inspect(|g| _ = add(g)).is_some());
        add_times(&counter, 2);
        let has_entered = intruder.join().unwrap();
        assert_eq!(total(&counter), 2 + u32::from(has_entered));
    });
}

#[test]
fn lock_if_free_does_not_wait_for_a_favourite_that_is_inside() {
    check(2, || {
        let counter = favoured_counter();
        let _inside = counter.lock();
        assert!(spawn(&counter, |counter| counter.lock_if_free().is_none()).join().unwrap());
    });
}

#[test]
fn a_stand_in_gets_its_turn_and_never_the_favour() {
    check(3, || {
        let counter = favoured_counter();
        let stand_in = spawn(&counter, |counter| {
            decline_favour();
            add_times(counter, 2);
            assert!(!counter.is_favoured());
        });
        add_times(&counter, 3);
        stand_in.join().unwrap();
        assert_eq!(total(&counter), 5);
    });
}

#[test]
fn a_favourite_that_goes_on_to_another_lock_leaves_its_writes_behind() {
    check(4, || {
        let (first, second) = (favoured_counter(), favoured_counter());
        let intruder = spawn(&first, |first| add_times(first, 1));
        add_times(&first, 1);
        add_times(&second, 1);
        intruder.join().unwrap();
        assert_eq!(total(&first), 2);
    });
}

#[test]
fn a_favourite_holds_two_locks_at_once() {
    check(3, || {
        let (outer, inner) = (favoured_counter(), favoured_counter());
        let intruders = [&outer, &inner].map(|lock| spawn(lock, |lock| add_times(lock, 1)));
        let guard = outer.lock();
        add_times(&inner, 1);
        add(&guard);
        drop(guard);
        intruders.into_iter().for_each(|intruder| intruder.join().unwrap());
        assert_eq!((total(&outer), total(&inner)), (2, 2));
    });
}

#[test]
fn an_intruder_that_is_denied_the_barrier_still_excludes_the_favourite() {
    check(4, || {
        let counter = favoured_counter();
        let intruder = spawn(&counter, |counter| {
            thread::IS_BARRIER_DENIED.set(true);
            add_times(counter, 1);
        });
        add_times(&counter, 2);
        intruder.join().unwrap();
        add_times(&counter, 2);
        assert!(!counter.is_favoured());
        assert_eq!(total(&counter), 5);
    });
}
