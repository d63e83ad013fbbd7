//! A lock that costs its one busy thread no atomic read-modify-write.
//!
//! Such an instruction waits for every earlier store, so around a send it would wait for the message
//! to reach the other core. The thread that first takes the lock many times running becomes its
//! favourite, and from then on enters by a plain store and load. Any other thread takes a mutex,
//! withdraws the favour, and has the kernel make the fence that the favourite left out.
//!
//! A forked child must not enter a lock that it inherits. Its one thread loses all favour at the fork,
//! so only the way by the mutex needs to check.

use std::cell::{Cell, UnsafeCell};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, compiler_fence};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread;
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

use crate::barrier;
use crate::fork::Origin;

/// About as many uses of the mutex as one withdrawal costs.
const STREAK_FOR_FAVOUR: u32 = 256;
const YIELDS_BEFORE_SLEEPING: u32 = 64;
const NOBODY: u64 = u64::MAX;
/// The number of every thread that has declined the favour.
const STAND_IN: u64 = NOBODY - 1;

/// Guards a `T`, as a mutex does. A panic does not poison it.
pub struct BiasedLock<T> {
    /// The favourite's number while it may enter without the mutex. Changed under the mutex.
    favoured: AtomicU64,
    /// Written only by the favourite.
    is_inside: AtomicBool,
    contenders: AtomicUsize,
    /// How many threads that have declined the favour are waiting for the mutex.
    stand_ins: AtomicUsize,
    origin: Origin,
    record: Mutex<Record>,
    value: UnsafeCell<T>,
}

struct Record {
    /// It never changes once chosen, since another could not share `is_inside` with it.
    favourite: Option<u64>,
    may_favour: bool,
    last: u64,
    streak: u32,
}

/// Proof that a [`BiasedLock`] is held.
pub struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    /// Absent if the favourite came in without it. It also keeps the guard on its thread.
    record: Option<MutexGuard<'a, Record>>,
    /// Makes the guard `Sync` only if `T` is.
    _value: std::marker::PhantomData<&'a mut T>,
}

// SAFETY: the value is reached only through a guard, of which there is at most one.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

impl<T> BiasedLock<T> {
    /// The first call is quickest while the process has only one thread.
    pub fn new(value: T) -> Self {
        let may_favour = membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok();
        Self {
            favoured: AtomicU64::new(NOBODY),
            is_inside: AtomicBool::new(false),
            contenders: AtomicUsize::new(0),
            stand_ins: AtomicUsize::new(0),
            origin: Origin::here_regardless(),
            record: Mutex::new(Record { favourite: None, may_favour, last: NOBODY, streak: 0 }),
            value: UnsafeCell::new(value),
        }
    }

    /// Waits for the lock.
    ///
    /// # Panics
    ///
    /// In a forked child that inherited the lock.
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        if self.enter_as_favourite() { self.guard(None) } else { self.lock_by_mutex() }
    }

    /// As [`BiasedLock::lock`], at the same cost, but `None` where that would panic.
    #[inline]
    pub fn lock_unless_inherited(&self) -> Option<Guard<'_, T>> {
        match self.enter_as_favourite() {
            true => Some(self.guard(None)),
            false => (!self.origin.is_elsewhere()).then(|| self.lock_by_mutex()),
        }
    }

    /// As [`BiasedLock::lock`], unless the lock is seen to be held.
    pub fn lock_if_free(&self) -> Option<Guard<'_, T>> {
        // Relaxed: a hint.
        (!self.is_inside.load(Relaxed) && !self.origin.is_elsewhere())
            .then(|| self.try_record())
            .flatten()
            .map(|record| self.enter(record))
    }

    /// Whether another thread is waiting for the lock.
    #[inline]
    pub fn is_contended(&self) -> bool {
        // Relaxed: a hint.
        self.contenders.load(Relaxed) > 0
    }

    #[inline]
    fn enter_as_favourite(&self) -> bool {
        let me = THREAD.get();
        // Relaxed: only this thread can have stored its own number, or set the flag.
        if self.favoured.load(Relaxed) != me || self.is_inside.load(Relaxed) {
            return false;
        }
        self.is_inside.store(true, Relaxed);
        // Pairs with the barrier in `withdraw_favour`: we see the withdrawal, or it sees us inside.
        compiler_fence(SeqCst);
        let is_in = self.favoured.load(Acquire) == me;
        if !is_in {
            self.is_inside.store(false, Release);
        }
        is_in
    }

    fn try_record(&self) -> Option<MutexGuard<'_, Record>> {
        match self.record.try_lock() {
            Ok(record) => Some(record),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    #[inline(never)]
    fn lock_by_mutex(&self) -> Guard<'_, T> {
        assert!(
            !self.origin.is_elsewhere(),
            "a forked child is not the rank, and cannot use a group or request that it inherited"
        );
        let is_stand_in = THREAD.get() == STAND_IN;
        // A mutex is not fair. A busy thread would take it back before a woken stand-in could run,
        // and pay to wake it in vain at every release. Relaxed: a hint.
        if !is_stand_in {
            wait_until(|| self.stand_ins.load(Relaxed) == 0);
        }
        let wait = || self.record.lock().unwrap_or_else(PoisonError::into_inner);
        self.enter(self.try_record().unwrap_or_else(|| match is_stand_in {
            true => counted(&self.stand_ins, || counted(&self.contenders, wait)),
            false => counted(&self.contenders, wait),
        }))
    }

    fn enter<'a>(&'a self, mut record: MutexGuard<'a, Record>) -> Guard<'a, T> {
        if self.favoured.load(Relaxed) != NOBODY {
            counted(&self.contenders, || self.withdraw_favour(&mut record));
        }
        let me = thread_number();
        record.streak = if record.last == me { record.streak.saturating_add(1) } else { 0 };
        record.last = me;
        self.guard(Some(record))
    }

    fn withdraw_favour(&self, record: &mut Record) {
        self.favoured.store(NOBODY, SeqCst);
        if membarrier(MembarrierCommand::PrivateExpedited).is_err() {
            record.may_favour = false;
            barrier::outwait_stores();
        }
        // Acquire: pairs with the favourite's guard, to see what it wrote.
        wait_until(|| !self.is_inside.load(Acquire));
    }

    #[inline]
    fn guard<'a>(&'a self, record: Option<MutexGuard<'a, Record>>) -> Guard<'a, T> {
        Guard { lock: self, record, _value: std::marker::PhantomData }
    }

    #[inline(never)]
    fn leave_by_mutex(&self, mut record: MutexGuard<'_, Record>) {
        let me = record.last;
        if record.streak >= STREAK_FOR_FAVOUR
            && record.may_favour
            && me != STAND_IN
            && *record.favourite.get_or_insert(me) == me
        {
            // Relaxed: other threads read it under the mutex.
            self.favoured.store(me, Relaxed);
        }
    }
}

#[cold]
fn counted<R>(waiters: &AtomicUsize, wait: impl FnOnce() -> R) -> R {
    waiters.fetch_add(1, Relaxed);
    let result = wait();
    waiters.fetch_sub(1, Relaxed);
    result
}

fn wait_until(mut is_done: impl FnMut() -> bool) {
    let mut tries = 0u32;
    while !is_done() {
        tries = tries.saturating_add(1);
        match tries < YIELDS_BEFORE_SLEEPING {
            true => thread::yield_now(),
            false => thread::sleep(Duration::from_micros(50)),
        }
    }
}

thread_local! {
    /// Zero until the thread first takes a mutex.
    static THREAD: Cell<u64> = const { Cell::new(0) };
}

/// Keeps this thread, which has taken no lock yet, from becoming any lock's favourite. In return,
/// threads that come for the mutex while it waits let it go first.
pub fn decline_favour() {
    if THREAD.get() == 0 {
        THREAD.set(STAND_IN);
    }
}

/// Makes this thread a stranger to every lock.
pub(crate) fn lose_favour() {
    THREAD.set(0);
}

fn thread_number() -> u64 {
    static THREADS: AtomicU64 = AtomicU64::new(1);
    if THREAD.get() == 0 {
        THREAD.set(THREADS.fetch_add(1, Relaxed));
    }
    THREAD.get()
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        match self.record.take() {
            // Release: pairs with `withdraw_favour`.
            None => self.lock.is_inside.store(false, Release),
            Some(record) => self.lock.leave_by_mutex(record),
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard, and it is borrowed uniquely.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_favourite_and_intruders_never_hold_the_lock_together() {
        const INTRUSIONS: u64 = 300;
        let (lock, deadline) = (BiasedLock::new(0u64), Instant::now() + Duration::from_secs(60));
        let add_slowly = || {
            let mut count = lock.lock();
            *count = (0..20).fold(*count, |seen, _| black_box(seen)) + 1;
        };
        let intrude = || {
            for _ in 0..INTRUSIONS {
                wait_until(|| lock.favoured.load(Relaxed) != NOBODY || Instant::now() > deadline);
                add_slowly();
            }
        };
        let mut own = 0;
        thread::scope(|scope| {
            let intruders = [scope.spawn(intrude), scope.spawn(intrude)];
            while !intruders.iter().all(|intruder| intruder.is_finished()) {
                add_slowly();
                own += 1;
            }
        });
        assert!(Instant::now() < deadline, "the busy thread did not win its favour back");
        assert_eq!(*lock.lock(), own + 2 * INTRUSIONS);
    }

    #[test]
    fn a_thread_that_takes_the_lock_again_at_once_does_not_overtake_a_stand_in() {
        let (lock, deadline) = (BiasedLock::new(0), Instant::now() + Duration::from_secs(60));
        for round in 1..=50 {
            thread::scope(|scope| {
                let held = lock.lock();
                scope.spawn(|| {
                    decline_favour();
                    *lock.lock() = round;
                });
                wait_until(|| lock.is_contended() || Instant::now() > deadline);
                drop(held);
                assert_eq!(*lock.lock(), round);
            });
        }
    }
}
