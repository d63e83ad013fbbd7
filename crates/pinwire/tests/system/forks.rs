//! A rank that forks, with no `exec`.

use std::io::{self, Read};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use macro_rules_attribute::apply;
use pinwire::{Arena, Buf, Builder, Result, Sum, Transport};
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::harness::Program;
use crate::{on_every_transport, pair};

/// Enough elements to be read where they lie.
const LEN: usize = 1 << 13;

/// A forked child, which has yet to do its work.
struct Child(Pid, io::PipeWriter);

impl Child {
    /// `work` is given the child's copy of `inherited`.
    fn fork<T>(inherited: T, work: impl FnOnce(T)) -> (Self, T) {
        let (mut gate, opener) = io::pipe().unwrap();
        // SAFETY: the C library's allocator survives a fork, and the rest is what is being tested.
        let Some(id) = Pid::from_raw(unsafe { libc::fork() }) else {
            // SAFETY: the call has no preconditions. It is the child's deadline.
            unsafe { libc::alarm(60) };
            drop(opener);
            gate.read_to_end(&mut Vec::new()).unwrap();
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| work(inherited)));
            // SAFETY: the call has no preconditions.
            unsafe { libc::_exit(outcome.is_err().into()) }
        };
        (Self(id, opener), inherited)
    }

    #[track_caller]
    fn succeeds(self) {
        drop(self.1);
        let (_, status) = waitpid(Some(self.0), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0), "the child ended with {status:?}");
    }
}

fn filled(value: u64) -> Buf<u64> {
    std::iter::repeat_n(value, LEN).collect()
}

fn holds(buf: &[u64], value: u64) -> bool {
    buf == [value; LEN]
}

#[apply(on_every_transport!)]
fn a_child_and_its_parent_share_nothing_that_they_allocate_later(transport: Transport) {
    let program = Program::new(|| {
        let world = pinwire::init()?;
        world.all_reduce(&mut filled(0), Sum)?;
        let (child, ()) = Child::fork((), |()| {
            Arena::new().alloc(LEN).unwrap().fill(9u64);
            let job = Builder::new().transport(transport).local(2, |own| {
                let mut numbers = filled(100);
                own.all_reduce(&mut numbers, Sum).unwrap();
                holds(&numbers, 200)
            });
            assert_eq!(job.unwrap(), [true; 2]);
        });
        let mut numbers = filled(1);
        child.succeeds();
        world.all_reduce(&mut numbers, Sum)?;
        assert!(holds(&numbers, 2), "the sum is {}", numbers[0]);
        Ok(())
    });
    pair(&program, transport);
}

#[apply(on_every_transport!)]
fn a_child_writes_sends_and_frees_inherited_bufs_and_the_parents_stay(transport: Transport) {
    let program = Program::new(|| {
        let world = pinwire::init()?;
        let other = 1 - world.rank();
        let giving = world.to(other).start_give(filled(2));
        let taken = world.from(other).take::<u64>()?.0;
        giving.wait()?;
        let (child, bufs) = Child::fork([filled(2), taken], |bufs| {
            for mut buf in bufs {
                assert!(holds(&buf, 2));
                buf.fill(3);
                let (grandchild, buf) = Child::fork(buf, |mut buf| {
                    assert!(holds(&buf, 3));
                    buf.fill(4);
                });
                grandchild.succeeds();
                let frozen = buf.freeze();
                let job = Builder::new().transport(transport).local(2, |own| {
                    let sending = own.to(1 - own.rank()).start_send(frozen.clone());
                    let arrived = own.from(1 - own.rank()).take::<u64>().unwrap().0;
                    sending.wait().unwrap();
                    holds(&arrived, 3)
                });
                assert_eq!(job.unwrap(), [true; 2]);
            }
        });
        child.succeeds();
        world.barrier()?;
        // These would take the place of any block that the child had released.
        let _later = [filled(5), filled(5)];
        world.barrier()?;
        assert!(bufs.iter().all(|buf| holds(buf, 2)));
        Ok(())
    });
    pair(&program, transport);
}

#[test]
fn a_child_allocates_though_another_thread_was_allocating_at_the_fork() {
    let program = Program::new(|| {
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    drop(Buf::from_iter([0u8]));
                }
            });
            let forks = panic::catch_unwind(|| {
                for _ in 0..100 {
                    Child::fork(filled(1), |inherited| drop((inherited, filled(2)))).0.succeeds();
                }
            });
            is_over.store(true, Ordering::Relaxed);
            forks.unwrap();
        });
        Ok(())
    });
    program.start("").succeeds();
}

/// The call must say why it fails, by an error or else by a panic.
#[track_caller]
fn is_refused<T>(result: Result<T>) {
    let error = result.err().expect("the call succeeded");
    assert!(error.to_string().contains("forked child"), "{error}");
}

#[apply(on_every_transport!)]
fn a_child_cannot_use_what_it_inherits_and_the_rank_goes_on(transport: Transport) {
    let program = Program::new(|| {
        let world = pinwire::init()?;
        let (me, other) = (world.rank(), 1 - world.rank());
        let window = world.window::<u64>(1)?;
        // So many calls in a row let this thread into the engine by the fast way.
        for _ in 0..1000 {
            world.from(other).try_recv_into(&mut [0u8])?;
        }
        let receive = world.from(other).tag(1).start_recv_vec::<u8>();
        let (barrier, listener) = (world.start_barrier(), world.listen("127.0.0.1:0")?);
        let inherited = (window, receive, barrier);
        let (child, (window, receive, barrier)) = Child::fork(inherited, |inherited| {
            let (window, receive, mut barrier) = inherited;
            is_refused(world.to(other).tag(1).send(&[9u8]));
            is_refused(world.from(other).recv_into(&mut [0u8]));
            is_refused(receive.wait());
            is_refused(world.to(other).try_send(&[9u8]));
            is_refused(world.to(other).start_send(vec![9u8]).wait());
            is_refused(world.from(other).try_recv_into(&mut [0u8]));
            is_refused(world.from(other).recv_value::<u8>());
            is_refused(world.exchange(other, other).send_recv(&[9u8], &mut [0]));
            is_refused(world.counters(other));
            is_refused(world.shrink());
            assert!(barrier.test());
            is_refused(barrier.wait());
            is_refused(world.barrier());
            is_refused(world.start_barrier().wait());
            is_refused(world.all_reduce(&mut filled(1), Sum));
            is_refused(world.broadcast(2, &mut [0u8]));
            is_refused(world.all_gather_value(&0));
            is_refused(world.duplicate());
            is_refused(world.transport_to(other));
            is_refused(world.listen("127.0.0.1:0"));
            is_refused(world.connect(listener.local_addr()));
            is_refused(listener.accept());
            is_refused(world.window::<u64>(1));
            is_refused(window.put(me, 0, &[9]));
            is_refused(window.fetch_add(other, 0, 9));
            is_refused(window.sync());
            is_refused(window.close());
        });
        child.succeeds();
        barrier.wait()?;
        world.to(other).tag(1).send(&[8u8])?;
        assert_eq!(receive.wait()?.0, [8]);
        assert_eq!(window.fetch_add(other, 0, 1)?, 0);
        window.close()
    });
    pair(&program, transport);
}

#[apply(on_every_transport!)]
fn a_child_leaves_a_scope_and_a_registered_vec_without_harming_its_parent(transport: Transport) {
    let program = Program::new(|| {
        let world = pinwire::init()?;
        let (other, mut halo, mut child) = (1 - world.rank(), [0u64; LEN], None);
        let registered = world.register(vec![1u64; LEN])?;
        let outcome = world.scope(|scope| {
            scope.from(other).start_recv_into(&mut halo);
            // SAFETY: the child only ends the scope, drops a buffer and exits.
            child = Pid::from_raw(unsafe { libc::fork() });
            let Some(child) = child else { return Ok(()) };
            let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
            assert_eq!(status.exit_status(), Some(0), "the child ended with {status:?}");
            scope.to(other).start_send(&registered);
            Ok(())
        });
        if child.is_none() {
            let is_right = outcome.is_err() && holds(&registered.into_vec(), 1);
            // SAFETY: the call has no preconditions.
            unsafe { libc::_exit((!is_right).into()) }
        }
        outcome.map(|()| assert!(holds(&halo, 1)))
    });
    pair(&program, transport);
}
