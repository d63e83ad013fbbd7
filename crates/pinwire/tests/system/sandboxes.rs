//! A rank whose seccomp filter, installed after `init`, refuses a system call.

use std::thread;
use std::time::Duration;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};
use macro_rules_attribute::apply;
use pinwire::{ErrorKind, Group, Result, Transport};
use rustix::process::Signal;

use crate::harness::{Program, await_release};
use crate::{on_every_transport, pair};

/// Fails a call with `error`, on every thread, if each word at these offsets has this value.
fn deny_when(words: &[(u32, u32)], error: i32) {
    let step = |code: u32, jf: usize, k| sock_filter { code: code as u16, jt: 0, jf: jf as u8, k };
    let mut steps = Vec::new();
    for (&(offset, value), later) in words.iter().zip((0..words.len()).rev()) {
        steps.push(step(BPF_LD | BPF_W | BPF_ABS, 0, offset));
        steps.push(step(BPF_JMP | BPF_JEQ | BPF_K, 2 * later + 1, value));
    }
    steps.push(step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | error as u32));
    steps.push(step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_TSYNC);
    // SAFETY: the kernel only reads the filter, which outlives the call.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::syscall(libc::SYS_seccomp, mode, flags, &raw const filter), 0);
    }
}

fn deny(call: c_long) {
    deny_when(&[(0, call as u32)], libc::EPERM);
}

/// Answers a shared `mmap` as the kernel does at `vm.max_map_count`.
pub(crate) fn deny_file_mappings() {
    const FLAGS: u32 = 40;
    deny_when(&[(0, libc::SYS_mmap as u32), (FLAGS, libc::MAP_SHARED as u32)], libc::ENOMEM);
}

/// Rank 0 sends a run that is long enough to go without fences. Then each rank idles in turn, so
/// that its helper takes the lock and its peer falls asleep.
fn run_and_rest(world: &Group) -> Result<()> {
    for number in 0..1000u32 {
        match world.rank() {
            0 => world.to(1).send(&[number])?,
            _ => assert_eq!(world.from(0).recv_vec::<u32>()?.0, [number]),
        }
    }
    for idler in 0..2 {
        if world.rank() == idler {
            thread::sleep(Duration::from_millis(250));
        }
        world.barrier()?;
    }
    Ok(())
}

#[apply(on_every_transport!)]
fn a_rank_goes_on_when_membarrier_is_denied(transport: Transport) {
    let program = Program::new(|| {
        let world = pinwire::init()?;
        world.barrier()?;
        deny(libc::SYS_membarrier);
        (0..2).try_for_each(|_| run_and_rest(&world))
    });
    pair(&program, transport);
}

#[apply(on_every_transport!)]
fn a_rank_goes_on_and_sees_a_death_when_epoll_is_denied(transport: Transport) {
    let program = Program::new(|| {
        let world = pinwire::init()?;
        world.barrier()?;
        deny(libc::SYS_epoll_pwait);
        #[cfg(target_arch = "x86_64")]
        deny(libc::SYS_epoll_wait);
        run_and_rest(&world)?;
        if world.rank() == 0 {
            await_release();
        }
        println!("ready");
        assert_eq!(world.from(0).recv_vec::<u8>().unwrap_err().kind(), ErrorKind::PeerLost);
        Ok(())
    });
    let mut ranks = program.job(2, &format!("PINWIRE_TRANSPORT={transport}"));
    ranks.iter_mut().for_each(|rank| rank.await_output("ready"));
    ranks[0].signal(Signal::KILL);
    ranks[1].succeeds();
}
