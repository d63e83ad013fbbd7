//! Each thread's own place to say which lock it is inside.
//!
//! A former favourite may be about to write when the favour moves, so two threads cannot share one.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;

#[derive(Default)]
pub(super) struct Seat {
    /// The lock that the thread is inside or is trying as a favourite, or null. No other thread
    /// writes it.
    pub(super) inside: AtomicPtr<()>,
}

/// Stands for the seat of every thread that has none. It looks taken, so none of them writes it.
static NO_SEAT: Seat = Seat { inside: AtomicPtr::new(ptr::dangling_mut()) };

/// Keeps the thread's seat alive.
struct Owner(Cell<Option<Arc<Seat>>>);

thread_local! {
    /// `NO_SEAT`, or the seat in `OWNER`. It has no destructor, so reading it takes no check.
    static CURRENT: Cell<*const Seat> = const { Cell::new(&raw const NO_SEAT) };
    static OWNER: Owner = const { Owner(Cell::new(None)) };
    static IS_STAND_IN: Cell<bool> = const { Cell::new(false) };
}

impl Drop for Owner {
    fn drop(&mut self) {
        // Later destructors may still take locks, and do so by the mutex.
        CURRENT.set(&raw const NO_SEAT);
    }
}

/// This thread's seat, which is valid until the thread calls [`share`] or destroys its locals.
#[inline]
pub(super) fn current() -> *const Seat {
    CURRENT.get()
}

/// This thread's seat, which is made on first use. A stand-in has none, nor has a thread that is ending.
pub(super) fn share() -> Option<Arc<Seat>> {
    if is_stand_in() {
        return None;
    }
    let share = |owner: &Owner| {
        // After a fork the old seat is replaced, since inherited locks may favour it.
        let seat = owner.0.take().filter(|seat| ptr::eq(&**seat, current())).unwrap_or_default();
        CURRENT.set(Arc::as_ptr(&seat));
        owner.0.set(Some(seat.clone()));
        seat
    };
    OWNER.try_with(share).ok()
}

pub(super) fn is_stand_in() -> bool {
    IS_STAND_IN.get()
}

/// Keeps this thread, which has taken no lock yet, from becoming any lock's favourite. In return,
/// threads that come for the mutex while it waits let it go first.
pub fn decline_favour() {
    IS_STAND_IN.set(ptr::eq(current(), &NO_SEAT));
}

/// Makes this thread a stranger to every lock. It neither allocates nor frees, as suits a fork handler.
pub(crate) fn lose_favour() {
    CURRENT.set(&raw const NO_SEAT);
    IS_STAND_IN.set(false);
}
