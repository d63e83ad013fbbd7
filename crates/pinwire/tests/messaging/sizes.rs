//! Messages of every size arrive whole, however they are sent and received.

use pinwire::Transport;

use crate::harness::*;
use crate::ways::{self, Case, RECEIVES, Receiving, SENDS, Sending, every_pairing};

const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;
/// The most that one work request moves on rxe.
const MAX_MSG_SZ: usize = 8 * MIB;

/// The lengths at which a transport, or the engine above it, changes its way.
fn thresholds(transport: Transport) -> &'static [usize] {
    match transport {
        // One line, vector copies, one frame, pieces, reused storage, reads, whole chunks, eager,
        // and one copy of a slice.
        Transport::Shm => {
            &[24, 2 * KIB, 4 * KIB, 8 * KIB, 16 * KIB, 32 * KIB, 128 * KIB, 256 * KIB, MIB]
        }
        // Gathered writes, the backlog, one frame, one chunk, one turn of a stream, eager.
        Transport::Tcp => &[2 * KIB, 16 * KIB, 32 * KIB, 512 * KIB, MIB, 2 * MIB],
        // One frame, and eager and reads.
        _ => &[8 * KIB, 32 * KIB],
    }
}

fn either_side(thresholds: &[usize]) -> impl Iterator<Item = usize> {
    thresholds.iter().flat_map(|&threshold| threshold - 1..=threshold + 1)
}

/// Each way of sending and of receiving, though not each pairing.
fn each_way(len: usize) -> impl Iterator<Item = Case> {
    let pairs = SENDS.into_iter().zip(RECEIVES.into_iter().cycle().skip(len % RECEIVES.len()));
    pairs.zip([true, false].into_iter().cycle()).map(
        move |((sending, receiving), is_unexpected)| Case {
            len,
            sending,
            receiving,
            is_unexpected,
        },
    )
}

/// An RDMA read either side of `max_msg_sz`, and 64 MiB both read and streamed.
fn longest() -> impl Iterator<Item = Case> {
    let case = |len, sending, receiving| Case { len, sending, receiving, is_unexpected: false };
    let lengths = either_side(&[MAX_MSG_SZ]).chain([64 * MIB]);
    let reads = lengths.map(move |len| case(len, Sending::Buf, Receiving::Take));
    reads.chain([case(64 * MIB, Sending::Slice, Receiving::Slice)])
}

#[apply(on_every_transport!)]
fn every_send_matches_every_receive_either_side_of_each_threshold(job: Job) {
    job.processes(2, |world| {
        let lengths = [0, 1].into_iter().chain(either_side(thresholds(job.transport)));
        ways::run(&world, lengths.flat_map(every_pairing));
    });
}

/// Devices differ in how much they send inline, and rings in where a line ends.
#[apply(on_every_transport!)]
fn every_short_length_arrives_whole(job: Job) {
    let case = |len| each_way(len).nth(len % 2).unwrap();
    job.together(2, |world| ways::run(world, (0..=600).map(case)));
}

#[apply(on_every_transport!)]
fn messages_of_up_to_64_mib_arrive_whole(job: Job) {
    job.processes(2, |world| match job.is_slow() {
        true => ways::run(&world, longest()),
        false => ways::run(&world, longest().chain(each_way(MAX_MSG_SZ + 1))),
    });
}

#[cfg(feature = "verbs")]
mod on_a_device {
    use std::os::unix::process::CommandExt;
    use std::process::Command;
    use std::{env, fs};

    use pinwire::Group;
    use rustix::process::{Resource, Rlimit, geteuid, setrlimit};

    use super::*;

    /// Returns how many bytes went from rank 0 to rank 1.
    fn tour(world: &Group) -> usize {
        let lengths = [0, 1].into_iter().chain(either_side(thresholds(Transport::Verbs)));
        let cases: Vec<_> = lengths.flat_map(each_way).chain(longest()).collect();
        ways::run(world, cases.iter().copied());
        world.barrier().unwrap();
        cases.iter().map(|case| case.len).sum()
    }

    fn an_ordinary_user_with_8_mib_of_locked_memory_sends_every_size(job: Job) {
        const LIMIT: Option<u64> = Some(8 << 20);
        const NOBODY: u32 = 65534;
        if is_rank() {
            assert!(!geteuid().is_root());
            setrlimit(Resource::Memlock, Rlimit { current: LIMIT, maximum: LIMIT }).unwrap();
        }
        job.become_rank(|world| {
            tour(&world);
            let status = fs::read_to_string("/proc/self/status").unwrap();
            let pinned = status.split("VmPin:").nth(1).unwrap().split_whitespace().next().unwrap();
            assert!((1..=8192).contains(&pinned.parse().unwrap()), "{pinned} KiB are pinned");
        });
        let rank = |_| {
            let mut command = job.rerun(THIS_PROGRAM);
            if geteuid().is_root() {
                command.uid(NOBODY).gid(NOBODY).current_dir("/");
            }
            command
        };
        let errors: Vec<_> = job.launch((0..2).map(rank)).iter().map(succeeded).collect();
        assert_eq!(errors[0].matches("large buffers will be copied").count(), 1);
    }

    mod an_ordinary_user_with_8_mib_of_locked_memory_sends_every_size {
        on_transport!(
            an_ordinary_user_with_8_mib_of_locked_memory_sends_every_size,
            verbs,
            Verbs,
            ignore = "needs an RDMA device"
        );
    }

    fn every_size_crosses_the_device_between_two_hosts(job: Job) {
        const LARGEST_MTU: usize = 4096;
        job.become_rank(|world| {
            let bytes = tour(&world);
            let counter = ["sent_pkts", "rcvd_pkts"][world.rank()];
            let packets = device_counter(&world, counter) as usize;
            assert!(packets >= bytes / LARGEST_MTU, "{packets} packets for {bytes} bytes");
            eprint!("counted on {}", fs::read_to_string("/proc/sys/kernel/hostname").unwrap());
        });
        let this_program = env::current_exe().unwrap();
        let mut command = Command::new(this_program.parent().unwrap().with_file_name("pinwire"));
        command.args(["soft-roce", "--hosts", "2", "--"]).arg(this_program).args(job.arguments());
        let errors =
            succeeded(&command.output().expect("`cargo build -p pinwire-cli` comes first"));
        assert!(errors.contains("counted on host0") && errors.contains("counted on host1"));
    }

    mod every_size_crosses_the_device_between_two_hosts {
        on_transport!(
            every_size_crosses_the_device_between_two_hosts,
            guests,
            Verbs,
            ignore = "boots guests"
        );
    }
}
