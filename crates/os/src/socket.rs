//! What the kernel knows of a socket.

use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;

/// How many of the bytes written to `socket` the peer's kernel has yet to acknowledge.
pub fn unacknowledged(socket: &TcpStream) -> io::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: on a socket this request is `SIOCOUTQ`, which writes one `int` through the pointer.
    if unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(bytes.unsigned_abs() as usize)
}
