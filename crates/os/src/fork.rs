//! Tells a forked child from the process that made a value.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::{io, ptr};

/// Grows in each child. Relaxed: a child has one thread when it writes, and no other process sees it.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made. Unlike a process id, it is checked with no system call.
#[derive(Clone, Copy, Debug)]
pub struct Origin(u32);

impl Origin {
    /// This process.
    pub fn here() -> io::Result<Self> {
        static COUNTER: Handlers = Handlers::new(None, None, enter_child);
        COUNTER.register().map(|()| Self(FORKS.load(Relaxed)))
    }

    /// As [`Origin::here`], for what cannot fail. Forks go unseen until a call has had the memory to
    /// register its handler.
    pub(crate) fn here_regardless() -> Self {
        Self::here().unwrap_or(Self(FORKS.load(Relaxed)))
    }

    /// Whether the caller is a forked copy, which shares the original's descriptors and mappings
    /// but has none of its other threads.
    #[inline]
    pub fn is_elsewhere(self) -> bool {
        FORKS.load(Relaxed) != self.0
    }
}

extern "C" fn enter_child() {
    FORKS.fetch_add(1, Relaxed);
    crate::lock::lose_favour();
}

/// Functions that the C library calls around each `fork`, on the thread that forks. It calls none
/// for `posix_spawn`, which `std::process::Command` uses where it can.
pub struct Handlers {
    before: Option<extern "C" fn()>,
    in_parent: Option<extern "C" fn()>,
    in_child: extern "C" fn(),
    is_registered: AtomicBool,
}

impl Handlers {
    /// Each must bear being called twice in a row, and `in_child` must not wait for another thread.
    pub const fn new(
        before: Option<extern "C" fn()>,
        in_parent: Option<extern "C" fn()>,
        in_child: extern "C" fn(),
    ) -> Self {
        Self { before, in_parent, in_child, is_registered: AtomicBool::new(false) }
    }

    /// Threads that race may both register. With a `Once`, a child that was forked in the middle
    /// would wait for ever.
    pub fn register(&self) -> io::Result<()> {
        // Acquire: pairs with the store below, so that a fork after this call runs the handlers.
        if !self.is_registered.load(Acquire) {
            let unsafely = |handler: extern "C" fn()| handler as unsafe extern "C" fn();
            let (before, in_parent) = (self.before.map(unsafely), self.in_parent.map(unsafely));
            // SAFETY: the handlers are safe functions, and those of this ABI never unwind.
            match unsafe { libc::pthread_atfork(before, in_parent, Some(self.in_child)) } {
                0 => self.is_registered.store(true, Release),
                code => return Err(io::Error::from_raw_os_error(code)),
            }
        }
        Ok(())
    }
}

/// A static that starts afresh in a forked child. The parent's value is leaked there, since a
/// thread that the child lacks may have been changing it.
pub struct PerProcess<T>(AtomicPtr<(Origin, T)>, PhantomData<T>);

impl<T: Default> PerProcess<T> {
    /// The value is made on first use.
    #[expect(clippy::new_without_default, reason = "only statics hold one")]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    /// This process's value.
    #[inline]
    pub fn get(&'static self) -> &'static T {
        loop {
            // Acquire: pairs with the exchange in `replace`.
            let known = self.0.load(Acquire);
            // SAFETY: the pointer is null, or is to a box that is never freed or written.
            if let Some((origin, value)) = unsafe { known.as_ref() }
                && !origin.is_elsewhere()
            {
                return value;
            }
            self.replace(known);
        }
    }

    #[cold]
    fn replace(&self, known: *mut (Origin, T)) {
        let new = Box::into_raw(Box::new((Origin::here_regardless(), T::default())));
        if self.0.compare_exchange(known, new, AcqRel, Acquire).is_err() {
            // SAFETY: the box was never shared.
            drop(unsafe { Box::from_raw(new) });
        }
    }
}
