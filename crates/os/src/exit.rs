//! Work for the end of the process.

use std::io;

/// Calls `handler` when `main` returns or `process::exit` is called, while other threads still run.
/// The exiting thread's thread-locals may be gone by then.
pub fn at_exit(handler: extern "C" fn()) -> io::Result<()> {
    // SAFETY: `handler` is a safe function, and one of this ABI aborts rather than unwinds.
    match unsafe { libc::atexit(handler) } {
        0 => Ok(()),
        _ => Err(io::ErrorKind::OutOfMemory.into()),
    }
}
