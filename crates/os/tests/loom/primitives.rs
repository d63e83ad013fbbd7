//! What the lock uses of `std`, `rustix` and its own crate, made of loom's parts.

use real_std::cell::Cell;

/// All of loom's threads share one real thread, so they need loom's locals.
macro_rules! thread_local {
    ($($(#[$doc:meta])* $vis:vis static $name:ident: $type:ty = const $init:block;)*) => {$(
        $(#[$doc])*
        $vis static $name: crate::primitives::Local<$type> = {
            loom::thread_local!(static KEY: $type = $init);
            crate::primitives::Local(&KEY)
        };
    )*};
}

pub(crate) struct Local<T: 'static>(pub(crate) &'static loom::thread::LocalKey<T>);

impl<T> Local<T> {
    pub(crate) fn try_with<R>(&self, action: impl FnOnce(&T) -> R) -> Result<R, ()> {
        self.0.try_with(action).map_err(drop)
    }
}

impl<T: Copy> Local<Cell<T>> {
    pub(crate) fn get(&self) -> T {
        self.0.with(Cell::get)
    }

    /// Loom destroys all of a thread's locals together, even those that have no destructor.
    pub(crate) fn set(&self, value: T) {
        _ = self.try_with(|cell| cell.set(value));
    }
}

pub(crate) mod sync {
    pub(crate) use loom::sync::{Mutex, MutexGuard};
    pub(crate) use real_std::sync::{Arc, PoisonError, TryLockError};

    pub(crate) mod atomic {
        /// With `membarrier`, this makes a pair of full fences.
        pub(crate) use loom::sync::atomic::fence as compiler_fence;
        pub(crate) use loom::sync::atomic::{AtomicUsize, Ordering};

        /// Loom's atomics cannot be statics. The lock's one static is never written.
        pub(crate) enum AtomicPtr<T> {
            Constant(*mut T),
            Modelled(loom::sync::atomic::AtomicPtr<T>),
        }

        // SAFETY: the pointer is only compared, never followed.
        unsafe impl<T> Send for AtomicPtr<T> {}
        // SAFETY: as above, and a constant is never written.
        unsafe impl<T> Sync for AtomicPtr<T> {}

        impl<T> Default for AtomicPtr<T> {
            fn default() -> Self {
                Self::Modelled(Default::default())
            }
        }

        impl<T> AtomicPtr<T> {
            pub(crate) const fn new(pointer: *mut T) -> Self {
                Self::Constant(pointer)
            }

            pub(crate) fn load(&self, order: Ordering) -> *mut T {
                match self {
                    Self::Constant(pointer) => *pointer,
                    Self::Modelled(atomic) => atomic.load(order),
                }
            }

            pub(crate) fn store(&self, pointer: *mut T, order: Ordering) {
                let Self::Modelled(atomic) = self else { panic!("the shared seat was written") };
                atomic.store(pointer, order);
            }
        }
    }
}

/// Both `std::thread` and `rustix::thread`.
pub(crate) mod thread {
    use loom::sync::atomic::{Ordering, fence};
    pub(crate) use loom::thread::yield_now;
    use real_std::cell::Cell;
    use real_std::time::Duration;

    thread_local! {
        pub(crate) static IS_BARRIER_DENIED: Cell<bool> = const { Cell::new(false) };
    }

    pub(crate) enum MembarrierCommand {
        RegisterPrivateExpedited,
        PrivateExpedited,
    }

    pub(crate) fn membarrier(command: MembarrierCommand) -> Result<(), ()> {
        match command {
            _ if IS_BARRIER_DENIED.get() => return Err(()),
            MembarrierCommand::RegisterPrivateExpedited => {}
            MembarrierCommand::PrivateExpedited => fence(Ordering::SeqCst),
        }
        Ok(())
    }

    pub(crate) fn sleep(_: Duration) {
        yield_now();
    }
}

pub(crate) mod barrier {
    use loom::sync::atomic::{Ordering, fence};

    /// So two uses running win the favour.
    pub(crate) const COST_IN_MUTEX_USES: u32 = 1;

    pub(crate) fn outwait_stores() {
        fence(Ordering::SeqCst);
    }
}

pub(crate) mod fork {
    pub(crate) struct Origin;

    impl Origin {
        pub(crate) fn here_regardless() -> Self {
            Self
        }

        pub(crate) fn is_elsewhere(&self) -> bool {
            false
        }
    }
}
