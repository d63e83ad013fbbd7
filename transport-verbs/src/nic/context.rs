//! Ownership of libibverbs objects, and the open device that they all come from.

use std::any::type_name;
use std::ffi::{CStr, c_char, c_int};
use std::os::fd::BorrowedFd;
use std::{io, ptr};

use ibverbs_sys::*;

use crate::Error;

type Destructor<T> = unsafe extern "C" fn(*mut T) -> c_int;

/// Destroys a libibverbs object when dropped.
pub(super) struct Handle<T> {
    object: *mut T,
    destructor: Destructor<T>,
}

// SAFETY: libibverbs and its providers lock their objects, which no thread owns.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Adopts what `verb` has just returned, or takes its error from `errno`.
    ///
    /// # Safety
    ///
    /// `object` is null or is for `destructor` to free, and its parents outlive the handle.
    pub(super) unsafe fn new(
        verb: &str,
        object: *mut T,
        destructor: Destructor<T>,
    ) -> Result<Self, Error> {
        if object.is_null() {
            return Err(Error::call(verb, io::Error::last_os_error()));
        }
        Ok(Self { object, destructor })
    }

    #[inline]
    pub(super) fn raw(&self) -> *mut T {
        self.object
    }

    /// Destroys the object ahead of the handle. Says whether it is gone.
    pub(super) fn destroy(&mut self) -> bool {
        if !self.object.is_null() {
            // SAFETY: the contract of `new`. A verb that fails leaves its object as it was.
            match check(unsafe { (self.destructor)(self.object) }) {
                Ok(()) => self.object = ptr::null_mut(),
                Err(cause) => tracing::warn!(%cause, "cannot destroy {}", type_name::<T>()),
            }
        }
        self.object.is_null()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        self.destroy();
    }
}

/// An open device.
pub(super) struct Context(Handle<ibv_context>);

impl Context {
    /// # Safety
    ///
    /// `device` is from a list that has not been freed.
    pub(super) unsafe fn open(device: *mut ibv_device) -> Result<Self, Error> {
        // SAFETY: the caller's promise. A context keeps its device after the list has gone.
        let handle =
            unsafe { Handle::new("ibv_open_device", ibv_open_device(device), ibv_close_device) };
        let context = Self(handle?);
        never_block(context.event_descriptor())?;
        Ok(context)
    }

    pub(super) fn raw(&self) -> *mut ibv_context {
        self.0.raw()
    }

    pub(super) fn operations(&self) -> &ibv_context_ops {
        // SAFETY: the context is open, and its table never changes.
        unsafe { &(*self.raw()).ops }
    }

    pub(super) fn attributes(&self) -> Result<ibv_device_attr, Error> {
        let mut attributes = ibv_device_attr::default();
        // SAFETY: the context is open.
        call("ibv_query_device", unsafe { ibv_query_device(self.raw(), &mut attributes) })?;
        Ok(attributes)
    }

    pub(super) fn event_descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the context is.
        unsafe { BorrowedFd::borrow_raw((*self.raw()).async_fd) }
    }
}

pub(super) fn never_block(descriptor: BorrowedFd<'_>) -> Result<(), Error> {
    rustix::io::ioctl_fionbio(descriptor, true).map_err(|cause| Error::call("ioctl", cause))
}

/// Verbs fail with an error number, its negation, or -1 and `errno`.
#[inline]
pub(super) fn check(status: c_int) -> io::Result<()> {
    #[cold]
    fn error(status: c_int) -> io::Error {
        match status {
            -1 => io::Error::last_os_error(),
            _ => io::Error::from_raw_os_error(status.saturating_abs()),
        }
    }
    if status == 0 { Ok(()) } else { Err(error(status)) }
}

pub(super) fn call(verb: &str, status: c_int) -> Result<(), Error> {
    check(status).map_err(|cause| Error::call(verb, cause))
}

/// # Safety
///
/// `string` is a C string.
pub(super) unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}
