//! A lock that costs its one busy thread no atomic read-modify-write.
//!
//! Such an instruction waits for every earlier store, so around a send it would wait for the message
//! to reach the other core. A thread that takes the lock many times running becomes its favourite,
//! and from then on enters by a plain store and load. Any other thread takes a mutex, withdraws the
//! favour, and has the kernel make the fence that the favourite left out. The favour then goes to
//! whichever thread next has such a streak.
//!
//! A thread is inside one lock at a time as a favourite, and takes any further lock by its mutex.
//!
//! A forked child must not enter a lock that it inherits. Its one thread loses all favour at the fork,
//! so only the way by the mutex needs to check.

mod seat;

use std::cell::UnsafeCell;
use std::mem::{self, MaybeUninit};
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicUsize, compiler_fence};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread;
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

use self::seat::Seat;
pub use self::seat::decline_favour;
pub(crate) use self::seat::lose_favour;
use crate::barrier;
use crate::fork::Origin;

/// A shorter streak would not pay for the withdrawal that ends it.
const STREAK_FOR_FAVOUR: u32 = barrier::COST_IN_MUTEX_USES;
const YIELDS_BEFORE_SLEEPING: u32 = 64;
/// No seat has this address.
const NOBODY: usize = 0;

/// Guards a `T`, as a mutex does. A panic does not poison it.
pub struct BiasedLock<T> {
    /// `NOBODY`, or the address of the record's `last` seat while its thread may enter without the
    /// mutex. Changed under the mutex.
    favoured: AtomicUsize,
    contenders: AtomicUsize,
    /// How many threads that have declined the favour are waiting for the mutex.
    stand_ins: AtomicUsize,
    origin: Origin,
    record: Mutex<Record>,
    /// The mutex's guard, while a [`Guard`] holds the mutex. Keeping it here lets that fit two registers.
    held: UnsafeCell<MaybeUninit<MutexGuard<'static, Record>>>,
    value: UnsafeCell<T>,
}

struct Record {
    /// The seat of the thread that last came by the mutex. Holding it keeps a favourite's seat
    /// readable, and its address from being reused, after the thread has ended.
    last: Option<Arc<Seat>>,
    streak: u32,
    may_favour: bool,
}

/// Proof that a [`BiasedLock`] is held.
pub struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    /// Absent if the thread came by the mutex. The pointer also keeps the guard on its thread.
    seat: Option<NonNull<Seat>>,
}

// SAFETY: the value and `held` are reached only through a guard, of which there is at most one. It
// stays on its thread, so the thread that locked the mutex unlocks it.
unsafe impl<T: Send> Sync for BiasedLock<T> {}
// SAFETY: only `held` is not `Send`. A lock that moves has no guard, so nothing reads what is there.
unsafe impl<T: Send> Send for BiasedLock<T> {}

impl<T> BiasedLock<T> {
    /// The first call is quickest while the process has only one thread.
    pub fn new(value: T) -> Self {
        let may_favour = membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok();
        Self {
            favoured: AtomicUsize::new(NOBODY),
            contenders: AtomicUsize::new(0),
            stand_ins: AtomicUsize::new(0),
            origin: Origin::here_regardless(),
            record: Mutex::new(Record { last: None, streak: 0, may_favour }),
            held: UnsafeCell::new(MaybeUninit::uninit()),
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
        match self.enter_as_favourite() {
            Some(guard) => guard,
            None => {
                self.lock_by_mutex();
                Guard { lock: self, seat: None }
            }
        }
    }

    /// As [`BiasedLock::lock`], at the same cost, but `None` where that would panic.
    #[inline]
    pub fn lock_unless_inherited(&self) -> Option<Guard<'_, T>> {
        match self.enter_as_favourite() {
            Some(guard) => Some(guard),
            None if self.origin.is_elsewhere() => None,
            None => {
                self.lock_by_mutex();
                Some(Guard { lock: self, seat: None })
            }
        }
    }

    /// As [`BiasedLock::lock`], unless the lock is seen to be held.
    pub fn lock_if_free(&self) -> Option<Guard<'_, T>> {
        if self.origin.is_elsewhere() {
            return None;
        }
        self.enter(self.try_record().filter(|record| !self.is_last_inside(record))?);
        Some(Guard { lock: self, seat: None })
    }

    /// Whether this thread is the favourite, which another may change at any time.
    pub fn is_favoured(&self) -> bool {
        // Relaxed: a hint.
        self.favoured.load(Relaxed) == seat::current().addr()
    }

    /// Whether another thread is waiting for the lock.
    #[inline]
    pub fn is_contended(&self) -> bool {
        // Relaxed: a hint.
        self.contenders.load(Relaxed) > 0
    }

    /// What a seat holds while its thread is inside. The lock's own address could also be that of a
    /// lock in its value.
    #[inline]
    fn id(&self) -> *mut () {
        ptr::from_ref(&self.favoured).cast_mut().cast()
    }

    #[inline]
    fn enter_as_favourite(&self) -> Option<Guard<'_, T>> {
        // SAFETY: the thread's seat is valid throughout this call, which neither shares nor ends it.
        let seat = unsafe { &*seat::current() };
        // Relaxed: no other thread writes it.
        if !seat.inside.load(Relaxed).is_null() {
            return None;
        }
        // Release, here and below: pairs with `is_last_inside` for the lock that this thread was in
        // before, which may read this store rather than the guard's.
        seat.inside.store(self.id(), Release);
        // Pairs with the barrier in `withdraw_favour`: we see the withdrawal, or it sees us inside.
        compiler_fence(SeqCst);
        // Relaxed: only this thread stores its seat's address, and nobody has entered if that stands.
        if self.favoured.load(Relaxed) != ptr::from_ref(seat).addr() {
            seat.inside.store(ptr::null_mut(), Release);
            return None;
        }
        Some(Guard { lock: self, seat: Some(NonNull::from(seat)) })
    }

    fn is_last_inside(&self, record: &Record) -> bool {
        // Acquire: pairs with every store to the seat, to see what a favourite wrote before it left.
        record.last.as_ref().is_some_and(|seat| seat.inside.load(Acquire) == self.id())
    }

    fn try_record(&self) -> Option<MutexGuard<'_, Record>> {
        match self.record.try_lock() {
            Ok(record) => Some(record),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// The caller makes the guard, so that the compiler sees which way it will leave.
    #[cold]
    #[inline(never)]
    fn lock_by_mutex(&self) {
        assert!(
            !self.origin.is_elsewhere(),
            "a forked child is not the rank, and cannot use a group or request that it inherited"
        );
        let is_stand_in = seat::is_stand_in();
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

    fn enter(&self, mut record: MutexGuard<'_, Record>) {
        // Relaxed: the mutex orders its changes.
        if self.favoured.load(Relaxed) != NOBODY {
            counted(&self.contenders, || self.withdraw_favour(&mut record));
        }
        if record.last.as_deref().is_some_and(|last| ptr::eq(last, seat::current())) {
            record.streak = record.streak.saturating_add(1);
        } else {
            (record.last, record.streak) = (seat::share(), 0);
        }
        // SAFETY: the mutex is held, so no other thread uses `held`. Only a `Guard`, which borrows
        // the lock, reads it, so the longer lifetime is never relied on.
        unsafe {
            let record = mem::transmute::<MutexGuard<'_, _>, MutexGuard<'static, Record>>(record);
            (*self.held.get()).write(record);
        }
    }

    fn withdraw_favour(&self, record: &mut Record) {
        // The favourite itself comes this way while it is inside another lock, and needs no barrier.
        let is_own = self.is_favoured();
        // Relaxed: the barrier orders it, and pairs with the fence in `enter_as_favourite`.
        self.favoured.store(NOBODY, Relaxed);
        if !is_own && membarrier(MembarrierCommand::PrivateExpedited).is_err() {
            record.may_favour = false;
            barrier::outwait_stores();
        }
        wait_until(|| !self.is_last_inside(record));
    }

    /// # Safety
    ///
    /// The caller is the guard that holds the mutex, and is being dropped.
    #[cold]
    #[inline(never)]
    unsafe fn leave_by_mutex(&self) {
        // SAFETY: `enter` wrote it for this guard, and nothing has read it since.
        let record = unsafe { (*self.held.get()).assume_init_read() };
        if record.streak >= STREAK_FOR_FAVOUR
            && record.may_favour
            && let Some(seat) = &record.last
        {
            // Relaxed: other threads act on it only under the mutex.
            self.favoured.store(Arc::as_ptr(seat).addr(), Relaxed);
        }
    }
}

#[cold]
fn counted<R>(waiters: &AtomicUsize, wait: impl FnOnce() -> R) -> R {
    // Relaxed: the counts are hints.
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

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        match self.seat {
            // SAFETY: the record holds the seat until it has seen this store, even if the thread's
            // locals are gone. Release: pairs with `is_last_inside`.
            Some(seat) => unsafe { seat.as_ref() }.inside.store(ptr::null_mut(), Release),
            // SAFETY: a guard with no seat holds the mutex.
            None => unsafe { self.lock.leave_by_mutex() },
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
