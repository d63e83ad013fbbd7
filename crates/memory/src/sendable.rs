//! Lets a generic type hold a `T` in some of its states, and stay `Send` and `Sync` for every `T`.

use std::panic::{RefUnwindSafe, UnwindSafe};

/// A `T` that was known to be `Send` when it was put here. It can only be taken out or dropped.
pub struct Sendable<T>(T);

impl<T> Sendable<T> {
    /// Wraps `value`.
    #[inline(always)]
    pub fn new(value: T) -> Self
    where
        T: Send,
    {
        Self(value)
    }

    /// Unwraps it.
    #[inline(always)]
    pub fn into_inner(self) -> T {
        self.0
    }
}

// SAFETY: `new` takes only a value that is `Send`.
unsafe impl<T> Send for Sendable<T> {}
// SAFETY: a shared reference gives no access to the value.
unsafe impl<T> Sync for Sendable<T> {}
impl<T> Unpin for Sendable<T> {}
impl<T> UnwindSafe for Sendable<T> {}
impl<T> RefUnwindSafe for Sendable<T> {}
