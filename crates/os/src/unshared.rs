//! Sockets that no child process keeps.
//!
//! The end of a connection is how others learn that a process has died, and a child's copy of the
//! socket would put that off.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

/// By descriptor, up to the kernel's default limit: the inode of the socket that was noted there.
/// A number that has been reused has another inode, so nothing is ever taken out. Only the pages in
/// use take memory, and a child can read it whatever other threads were doing.
///
/// Relaxed: each entry stands alone, and a fork copies all that was written before it.
static INODES: [AtomicU32; 1 << 20] = [const { AtomicU32::new(0) }; 1 << 20];
static USED: AtomicUsize = AtomicUsize::new(0);

/// Keeps the socket with this descriptor from children, whether they `exec` or only `fork`.
pub fn keep_from_children(socket: RawFd) -> io::Result<()> {
    static WATCH: LazyLock<i32> = LazyLock::new(|| {
        // SAFETY: the handler reads atomics and makes system calls, as is allowed after a fork.
        unsafe { libc::pthread_atfork(None, None, Some(let_go)) }
    });
    if *WATCH != 0 {
        return Err(io::Error::from_raw_os_error(*WATCH));
    }
    if let (Some(entry), Some(inode)) = (INODES.get(socket as usize), inode_of(socket)) {
        entry.store(inode, Relaxed);
        USED.fetch_max(socket as usize + 1, Relaxed);
        // SAFETY: the call takes no pointers, and cannot fail on a descriptor that is open.
        unsafe { libc::fcntl(socket, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Ok(())
}

/// The kernel numbers sockets with 32 bits, and never with zero.
fn inode_of(socket: RawFd) -> Option<u32> {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: the call fills in `status` if it succeeds, and a number that is not open is an error.
    let status =
        unsafe { (libc::fstat(socket, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }?;
    (status.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(status.st_ino as u32)
}

/// Puts a socket that leads nowhere in each one's place, since its owner may yet close the number.
extern "C" fn let_go() {
    // SAFETY: the call takes no pointers.
    let nowhere = unsafe { libc::socket(libc::AF_UNIX, libc::SOCK_STREAM, 0) };
    for (number, entry) in (0..).zip(&INODES[..USED.load(Relaxed)]) {
        let noted = entry.load(Relaxed);
        if noted != 0 && inode_of(number) == Some(noted) {
            // SAFETY: the number stays open for its owner. If there is no `nowhere`, nothing changes.
            unsafe { libc::dup3(nowhere, number, libc::O_CLOEXEC) };
        }
    }
    // SAFETY: nothing else has this descriptor.
    unsafe { libc::close(nowhere) };
}
