//! `pinwire run`.

mod causes;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use rustix::thread::sched_getaffinity;

use crate::harness::*;

/// Prints the ids of the rank, of a child, and of an orphan in a session of its own.
const FAMILY: &str = "echo $$; sleep 999 & echo $!; (setsid sleep 999 & echo $!)";

fn start_two_families() -> (Running, Vec<Pid>) {
    let mut job = start(shell("run -n 2", &format!("{FAMILY}; wait")).process_group(0));
    let processes: Vec<_> = job.lines(6).iter().map(|line| pid(line)).collect();
    assert!(processes.iter().copied().all(is_alive));
    (job, processes)
}

#[test]
fn every_rank_learns_its_number_and_the_size() {
    let job = finish(&mut shell("run -n 3", "echo $PINWIRE_RANK/$PINWIRE_SIZE")).exited(0);
    assert_eq!(job.sorted_lines(), ["0/3", "1/3", "2/3"]);
    assert_eq!(job.errors(), "");
}

#[test]
fn the_coordinator_and_secret_are_shared_within_a_job_and_new_for_each() {
    for (variable, prefix) in [("COORDINATOR", "@pinwire-"), ("SECRET", "")] {
        let [first, second] = [(); 2].map(|()| {
            let job =
                finish(&mut shell("run -n 2", &format!("echo $PINWIRE_{variable}"))).exited(0);
            let lines = job.sorted_lines();
            assert_eq!(lines[0], lines[1]);
            lines[0].strip_prefix(prefix).unwrap().to_owned()
        });
        assert!(first.len() >= 32 && first.bytes().all(|byte| byte.is_ascii_hexdigit()));
        assert_ne!(first, second);
    }
}

#[test]
fn the_transport_is_set_only_by_its_flag() {
    for (flag, expected) in [("", "unset"), ("--transport TCP", "tcp")] {
        let mut command = shell(&format!("run -n 1 {flag}"), "echo ${PINWIRE_TRANSPORT-unset}");
        assert_eq!(finish(&mut command).exited(0).sorted_lines(), [expected]);
    }
}

#[test]
fn arguments_arrive_untouched() {
    let arguments = [&b"--"[..], b"", b"--help", b"a b'\"$(c)\n", b"\xff"].map(OsStr::from_bytes);
    let job = finish(pinwire("run -n 1 -- printf [%s]").args(arguments)).exited(0);
    assert_eq!(job.stdout, b"[--][][--help][a b'\"$(c)\n][\xff]");
}

#[test]
fn ranks_get_cores_of_their_own_only_when_they_fit() {
    let cores = sched_getaffinity(None).unwrap().count() as usize;
    let masks = |ranks: usize| {
        let mut command = pinwire(&format!("run -n {ranks} -- grep _list: /proc/self/status"));
        let job = finish(&mut command).exited(0);
        let lines = job.sorted_lines().into_iter().filter(|line| line.starts_with("Cpus"));
        let mut masks: Vec<_> = lines.map(str::to_owned).collect();
        masks.dedup();
        masks
    };
    let pinned = masks(cores);
    assert_eq!(pinned.len(), cores);
    assert!(!pinned.concat().contains(['-', ',']), "{pinned:?}");
    let ours = fs::read_to_string("/proc/self/status").unwrap();
    let ours = ours.lines().find(|line| line.starts_with("Cpus_allowed_list:")).unwrap();
    assert_eq!(masks(cores + 1), [ours]);
}

#[test]
fn lines_written_in_pieces_stay_whole() {
    let script = "for _ in $(seq 200); do
        for _ in 1 2 3 4; do printf $PINWIRE_RANK; printf e >&2; done; echo; echo >&2
    done";
    let job = finish(&mut shell("run -n 3", script)).exited(0);
    assert_eq!(job.sorted_lines(), [["0000"; 200], ["1111"; 200], ["2222"; 200]].concat());
    assert_eq!(job.errors(), "eeee\n".repeat(600));
}

#[test]
fn last_lines_without_a_newline_are_kept_and_not_joined() {
    let job = finish(&mut shell("run -n 2", "printf end")).exited(0);
    assert_eq!(job.stdout, b"end\nend");
}

#[test]
fn an_endless_line_takes_bounded_memory() {
    let script = "head -c 200000000 /dev/zero; grep VmHWM /proc/$PPID/status >&2";
    let null = File::create("/dev/null").unwrap();
    let errors = start_writing_to(&mut shell("run -n 2", script), null).finish().exited(0).errors();
    let kibibytes: u32 = errors.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(kibibytes < 64 << 10, "{errors}");
}

#[test]
fn only_rank_zero_reads_standard_input() {
    let mut command = shell("run -n 3", "sed s/^/$PINWIRE_RANK:/");
    assert_eq!(finish(command.stdin(input(b"a\nb\n"))).exited(0).sorted_lines(), ["0:a", "0:b"]);
}

#[test]
fn a_closed_output_ends_the_job() {
    let (_, writer) = io::pipe().unwrap();
    start_writing_to(&mut pinwire("run -n 2 -- yes"), writer).finish().exited(141).said("SIGPIPE");
}

#[test]
fn output_that_cannot_be_written_fails_the_job() {
    let full = File::create("/dev/full").unwrap();
    let job = start_writing_to(&mut pinwire("run -n 2 -- echo"), full);
    job.finish().exited(125).said("No space left on device");
}

#[test]
fn a_stalled_reader_does_not_keep_a_failed_job_running() {
    let directory = tempfile::tempdir().unwrap();
    let script = "if [ $PINWIRE_RANK = 0 ]; then echo $$ >new; mv new pid; exec yes; fi
        until [ -e pid ]; do sleep 0.01; done; exit 3";
    let (reader, writer) = io::pipe().unwrap();
    let job = start_writing_to(shell("run -n 2", script).current_dir(&directory), writer);
    let id = eventually("rank 0 starts", || fs::read_to_string(directory.path().join("pid")).ok());
    assert_all_end(&[pid(&id)]);
    drop(reader);
    job.finish().exited(3);
}

#[test]
fn signals_reach_every_rank() {
    let script = "trap 'echo usr1' USR1; trap 'echo term; exit' TERM
        echo ready; while :; do sleep 0.05; done";
    let mut job = start(&mut shell("run -n 2", script));
    job.lines(2);
    job.signal(Signal::USR1);
    job.lines(4);
    job.signal(Signal::TERM);
    let expected = ["ready", "ready", "term", "term", "usr1", "usr1"];
    assert_eq!(job.finish().exited(0).sorted_lines(), expected);
}

#[test]
fn a_failed_rank_is_named_and_the_rest_may_report_before_they_are_stopped() {
    let script = "case $PINWIRE_RANK in
        0) sleep 0.2; echo reported; exit 1;;
        1) exit 7;;
        2) trap 'echo ignored TERM' TERM; while :; do sleep 0.05; done;;
    esac";
    let job = finish(&mut shell("run -n 3", script)).exited(7).said("rank 1 exited with status 7");
    assert_eq!(job.sorted_lines(), ["ignored TERM", "reported"]);
    assert!(!job.errors().contains("rank 2"));
}

#[test]
fn keep_going_leaves_the_survivors_running() {
    let script = "[ $PINWIRE_RANK = 1 ] || kill -KILL $$; sleep 5; echo survived";
    let job = finish(&mut shell("run -n 2 --keep-going", script));
    assert_eq!(job.exited(137).said("rank 0 was killed by SIGKILL").sorted_lines(), ["survived"]);
}

#[test]
fn a_finished_job_leaves_no_process() {
    let job = finish(&mut shell("run -n 2", FAMILY)).exited(0);
    assert_eq!(job.sorted_lines().into_iter().filter(|id| !is_alive(pid(id))).count(), 6);
}

#[test]
fn a_killed_launcher_leaves_no_process() {
    let (job, mut processes) = start_two_families();
    processes.extend(job.children());
    job.signal(Signal::KILL);
    assert_all_end(&processes);
}

#[test]
fn a_killed_process_group_leaves_no_process() {
    let (job, processes) = start_two_families();
    kill_process_group(job.pid(), Signal::KILL).unwrap();
    assert_all_end(&processes);
}

#[test]
fn a_killed_supervisor_is_reported_and_leaves_no_process() {
    let (job, processes) = start_two_families();
    kill_process(job.children()[0], Signal::KILL).unwrap();
    job.finish().exited(125).said("supervisor was killed by SIGKILL");
    assert_all_end(&processes);
}

#[test]
fn many_ranks_start_under_a_low_descriptor_limit_and_inherit_it() {
    let script = r#"ulimit -Sn 64; exec "$0" run -n 100 -- sh -c 'ulimit -Sn'"#;
    let job = finish(Command::new("sh").args(["-c", script, PINWIRE])).exited(0);
    assert_eq!(job.sorted_lines(), ["64"; 100]);
}

#[test]
fn bad_input_is_an_error_that_names_it() {
    for (arguments, code, words) in [
        ("run -n 0 -- true", 2, "invalid value '0'"),
        ("run -n 2", 2, "PROGRAM"),
        ("run -n 2 --transport udp -- true", 2, "auto, verbs, shm, tcp"),
        ("run -n 2 -- /no/such/program", 127, "cannot run /no/such/program"),
        ("run -n 2 -- /dev/null", 126, "Permission denied"),
    ] {
        finish(&mut pinwire(arguments)).exited(code).said(words);
    }
}
