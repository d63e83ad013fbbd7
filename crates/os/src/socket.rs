//! What the kernel knows of a socket.

use std::io;
use std::net::TcpStream;
use std::num::NonZeroI32;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

/// How many of the bytes written to `socket` the peer's kernel has yet to acknowledge.
pub fn unacknowledged(socket: &TcpStream) -> io::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: on a socket this request is `SIOCOUTQ`, which writes one `int` through the pointer.
    if unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(bytes.unsigned_abs() as usize)
}

/// The process at the other end, unless it is outside this process's namespace.
pub fn peer_process(socket: &UnixStream) -> Option<NonZeroI32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (socket, value) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the option writes at most `len` bytes through the pointer. A failure leaves the zero.
    unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &raw mut len) };
    NonZeroI32::new(peer.pid)
}
