//! The threads, lock and clock that the driver uses, made of loom's parts.

use loom::sync::{Condvar, Mutex};
use real_std::cell::Cell;
use real_std::sync::Arc;
use real_std::task::Wake;
use real_std::time::Duration;

/// A timeout this long is only a safety net, and must not hide a lost wake-up.
const ENDLESS: Duration = Duration::from_millis(10);

// All of a model's threads run on one real thread, and so share these.
thread_local! {
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static ENDLESS_FROM: Cell<Duration> = const { Cell::new(ENDLESS) };
    static ASLEEP: Cell<usize> = const { Cell::new(0) };
}

pub(crate) fn reset() {
    NOW.set(Duration::ZERO);
    ENDLESS_FROM.set(ENDLESS);
    ASLEEP.set(0);
}

pub(crate) fn make_short_naps_endless() {
    ENDLESS_FROM.set(Duration::ZERO);
}

/// Lets the other threads run until so many sleep with no timeout. A scenario that starts from there
/// spends none of its preemptions on getting there.
pub(crate) fn until_asleep(threads: usize) {
    while ASLEEP.get() < threads {
        loom::thread::yield_now();
    }
}

type Waiter<T> = (Box<dyn Fn(&T) -> bool + Send>, Arc<Condvar>);

/// A value that threads wait on. A waiter is woken only while its condition holds.
#[derive(Default)]
pub(crate) struct Monitor<T> {
    state: Mutex<(T, Vec<Waiter<T>>)>,
}

impl<T> Monitor<T> {
    pub(crate) fn change<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let (value, waiters) = &mut *self.state.lock().unwrap();
        let result = action(value);
        for (_, waiter) in waiters.extract_if(.., |(is_ready, _)| is_ready(value)) {
            ASLEEP.set(ASLEEP.get() - 1);
            waiter.notify_one();
        }
        result
    }

    pub(crate) fn wait(&self, is_ready: impl Fn(&T) -> bool + Clone + Send + 'static) {
        self.wait_at_most(Duration::MAX, is_ready, |_| ());
    }

    /// Runs `finish` at the end of the wait, under the same lock.
    pub(crate) fn wait_at_most(
        &self,
        limit: Duration,
        is_ready: impl Fn(&T) -> bool + Clone + Send + 'static,
        finish: impl FnOnce(&mut T),
    ) {
        let is_endless = limit >= ENDLESS_FROM.get();
        if !is_endless {
            loom::thread::yield_now();
            NOW.set(NOW.get() + limit);
        }
        let mut state = self.state.lock().unwrap();
        // As `poll` does, it sleeps on if another thread has taken what woke it.
        while is_endless && !is_ready(&state.0) {
            let waiter = Arc::new(Condvar::new());
            state.1.push((Box::new(is_ready.clone()), waiter.clone()));
            ASLEEP.set(ASLEEP.get() + 1);
            state = waiter.wait(state).unwrap();
        }
        finish(&mut state.0);
    }
}

/// A task's waker, or a thread's token. Loom's own `unpark` also wakes a thread that waits for a
/// mutex, and loses the token.
#[derive(Default)]
pub(crate) struct Signal(Monitor<bool>);

impl Signal {
    pub(crate) fn raise(&self) {
        self.0.change(|is_raised| *is_raised = true);
    }

    pub(crate) fn wait(&self) {
        self.wait_at_most(Duration::MAX);
    }

    fn wait_at_most(&self, limit: Duration) {
        self.0.wait_at_most(limit, |is_raised| *is_raised, |is_raised| *is_raised = false);
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.raise();
    }
}

pub(crate) mod sync {
    pub(crate) use loom::sync::{Mutex, atomic};
    pub(crate) use real_std::sync::{Arc, OnceLock, PoisonError};
}

/// The real lock has a model of its own.
pub(crate) mod lock {
    use loom::sync::Mutex;
    pub(crate) use loom::sync::MutexGuard as Guard;

    pub(crate) struct BiasedLock<T>(Mutex<T>);

    impl<T> BiasedLock<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> Guard<'_, T> {
            self.0.lock().unwrap()
        }

        pub(crate) fn lock_unless_inherited(&self) -> Option<Guard<'_, T>> {
            Some(self.lock())
        }

        pub(crate) fn lock_if_free(&self) -> Option<Guard<'_, T>> {
            self.0.try_lock().ok()
        }

        /// It is a hint, so no wake-up may depend on it.
        pub(crate) fn is_contended(&self) -> bool {
            false
        }
    }

    pub(crate) fn decline_favour() {}
}

pub(crate) mod thread {
    use loom::thread::ThreadId;
    pub(crate) use loom::thread::{Builder, JoinHandle};
    use real_std::fmt;

    use super::{Arc, Duration, NOW, Signal};

    loom::thread_local!(static TOKEN: Arc<Signal> = Arc::default());

    pub(crate) struct Thread(ThreadId, Arc<Signal>);

    impl Thread {
        pub(crate) fn id(&self) -> ThreadId {
            self.0
        }

        pub(crate) fn unpark(&self) {
            self.1.raise();
        }
    }

    impl fmt::Debug for Thread {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            self.0.fmt(f)
        }
    }

    pub(crate) fn current() -> Thread {
        Thread(loom::thread::current().id(), TOKEN.with(Arc::clone))
    }

    pub(crate) fn park_timeout(limit: Duration) {
        current().1.wait_at_most(limit);
    }

    /// It takes so long that a waiter sleeps next. Loom's would force a switch, and so rule out the
    /// schedules that have none.
    pub(crate) fn yield_now() {
        NOW.set(NOW.get() + Duration::from_millis(1));
    }
}

/// Time passes only in yields and short sleeps, so that every schedule can be replayed.
pub(crate) mod time {
    use real_std::ops::{Add, AddAssign, Sub};
    pub(crate) use real_std::time::Duration;

    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub(crate) struct Instant(Duration);

    impl Instant {
        pub(crate) fn now() -> Self {
            Self(super::NOW.get())
        }

        pub(crate) fn elapsed(&self) -> Duration {
            Self::now() - *self
        }

        pub(crate) fn checked_duration_since(&self, earlier: Self) -> Option<Duration> {
            self.0.checked_sub(earlier.0)
        }
    }

    impl Sub for Instant {
        type Output = Duration;

        fn sub(self, earlier: Self) -> Duration {
            self.0.saturating_sub(earlier.0)
        }
    }

    impl Add<Duration> for Instant {
        type Output = Self;

        fn add(self, length: Duration) -> Self {
            Self(self.0 + length)
        }
    }

    impl AddAssign<Duration> for Instant {
        fn add_assign(&mut self, length: Duration) {
            self.0 += length;
        }
    }
}
