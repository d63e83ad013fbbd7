//! What a launcher needs beyond `std::process`: settings that apply between `fork` and `exec`, and
//! signals taken one at a time instead of in a handler.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;
use std::time::Duration;

/// Settings that a child applies to itself just before it runs its program.
///
/// When one cannot be applied, spawning fails with the system's error.
pub trait ChildSetup {
    /// Sends the child `signal` when the spawning *thread* ends, however it ends.
    fn signal_when_orphaned(&mut self, signal: i32) -> &mut Self;

    /// Confines the child to `cores`.
    fn pin_to(&mut self, cores: &[usize]) -> &mut Self;

    /// Starts the child with no signal blocked, whatever [`Signals`] this process holds.
    fn unblock_signals(&mut self) -> &mut Self;

    /// Gives the child these limits on open descriptors.
    fn limit_descriptors(&mut self, soft: u64, hard: u64) -> &mut Self;

    /// Leaves `fd` open in the child, under the number returned. This process's copy is closed
    /// when the command is dropped.
    fn hand_over(&mut self, fd: OwnedFd) -> RawFd;
}

impl ChildSetup for Command {
    fn signal_when_orphaned(&mut self, signal: i32) -> &mut Self {
        let parent = std::process::id();
        // SAFETY: the hook makes two system calls, which take no pointers, and does not allocate.
        unsafe {
            self.pre_exec(move || {
                check(libc::prctl(libc::PR_SET_PDEATHSIG, signal as libc::c_ulong))?;
                // A parent that died before the request would never trigger it.
                if libc::getppid().cast_unsigned() != parent {
                    return Err(io::Error::from_raw_os_error(libc::ESRCH));
                }
                Ok(())
            })
        }
    }

    fn pin_to(&mut self, cores: &[usize]) -> &mut Self {
        const BITS: usize = libc::c_ulong::BITS as usize;
        let words = cores.iter().max().map_or(0, |last| last / BITS) + 1;
        let mut mask: Vec<libc::c_ulong> = vec![0; words];
        for core in cores {
            mask[core / BITS] |= 1 << (core % BITS);
        }
        // SAFETY: the hook makes one system call and does not allocate. The kernel reads no more
        // of `mask`, which the hook owns, than the size given.
        unsafe {
            self.pre_exec(move || {
                check(libc::sched_setaffinity(0, size_of_val(&mask[..]), mask.as_ptr().cast()))
            })
        }
    }

    fn unblock_signals(&mut self) -> &mut Self {
        let none = empty_signal_set();
        // SAFETY: `sigprocmask` is async-signal-safe, and reads a set that the hook owns.
        unsafe {
            self.pre_exec(move || {
                check(libc::sigprocmask(libc::SIG_SETMASK, &none, ptr::null_mut()))
            })
        }
    }

    fn limit_descriptors(&mut self, soft: u64, hard: u64) -> &mut Self {
        let limit = libc::rlimit64 { rlim_cur: soft, rlim_max: hard };
        // SAFETY: the hook makes one system call, which reads a value that the hook owns.
        unsafe { self.pre_exec(move || check(libc::setrlimit64(libc::RLIMIT_NOFILE, &limit))) }
    }

    fn hand_over(&mut self, fd: OwnedFd) -> RawFd {
        let number = fd.as_raw_fd();
        // SAFETY: `fcntl` is async-signal-safe, and the hook owns the descriptor.
        unsafe { self.pre_exec(move || check(libc::fcntl(fd.as_raw_fd(), libc::F_SETFD, 0))) };
        number
    }
}

/// A signal taken by [`Signals::wait`].
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// The signal's number.
    pub signal: i32,
    /// Whether the kernel raised it, as it does for a key pressed at a terminal.
    pub from_kernel: bool,
}

/// A set of signals that stay pending until they are asked for.
///
/// No handler is installed, so a signal that this process inherited as ignored (under `nohup`,
/// say) is still ignored by its children.
pub struct Signals(libc::sigset_t);

impl Signals {
    /// Blocks `SIGCHLD` and `others` for good, in this thread and those that it starts later. Call
    /// it before starting any.
    pub fn block_with_child_exits(others: &[i32]) -> io::Result<Self> {
        let mut set = empty_signal_set();
        for &signal in others.iter().chain(&[libc::SIGCHLD]) {
            // SAFETY: `set` is initialised, and a bad number is an error.
            check(unsafe { libc::sigaddset(&mut set, signal) })?;
        }
        // While SIGCHLD is ignored, the kernel discards the exit status of children.
        // SAFETY: the default action runs no code of ours.
        if unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) } == libc::SIG_ERR {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: `set` is initialised, and the old mask is not asked for.
        match unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut()) } {
            0 => Ok(Self(set)),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }

    /// Takes the next signal. Returns `None` after `timeout`, or sooner if the wait is interrupted.
    pub fn wait(&self, timeout: Option<Duration>) -> io::Result<Option<Arrival>> {
        let timeout = timeout.map(|timeout| libc::timespec {
            tv_sec: timeout.as_secs().min(i32::MAX as u64) as _,
            tv_nsec: timeout.subsec_nanos() as _,
        });
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: the set and `info` are valid for the call, and `timeout` is valid or null.
        let signal = unsafe { libc::sigtimedwait(&self.0, info.as_mut_ptr(), timeout) };
        if let Err(error) = check(signal) {
            return match error.kind() {
                io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted => Ok(None),
                _ => Err(error),
            };
        }
        // SAFETY: `siginfo_t` is plain integers, which were zeroed and then filled in.
        let code = unsafe { info.assume_init() }.si_code;
        Ok(Some(Arrival { signal, from_kernel: code == libc::SI_KERNEL }))
    }
}

/// Whether the program, or a library that it has loaded for all to see, defines `name`.
pub fn has_symbol(name: &std::ffi::CStr) -> bool {
    // SAFETY: `name` ends in a zero, and the address is not used.
    !unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.is_null()
}

fn empty_signal_set() -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `sigset_t` is plain integers, and `sigemptyset` cannot fail on a valid pointer.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        set.assume_init()
    }
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
