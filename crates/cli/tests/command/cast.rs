//! `pinwire cast`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::{Signal, kill_process};
use tempfile::TempDir;

use crate::harness::{PINWIRE, eventually, finish, pid, pinwire, shell, start};

/// A directory with a `source` of this length, and an old file at each `copy-{rank}`.
struct Scene(TempDir, Vec<u8>);

impl Scene {
    fn new(len: usize) -> Self {
        let mut contents = vec![0; len];
        blake3::Hasher::new().finalize_xof().fill(&mut contents);
        let scene = Self(tempfile::tempdir().unwrap(), contents);
        fs::write(scene.0.path().join("source"), &scene.1).unwrap();
        (1..4).for_each(|rank| {
            fs::write(scene.0.path().join(format!("copy-{rank}")), "old").unwrap()
        });
        scene
    }

    /// Four ranks that run `script`, in which `$CAST` is the command.
    fn job(&self, script: &str) -> Command {
        let mut command = shell("run -n 4 --keep-going", script);
        command.current_dir(&self.0).env("CAST", format!("{PINWIRE} cast"));
        command
    }

    /// What each receiver's destination holds. Nothing else may have been left behind.
    #[track_caller]
    fn copies(&self) -> [&str; 3] {
        let names = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(names.filter(|name| name.as_encoded_bytes()[0] == b'.').count(), 0);
        [1, 2, 3].map(|rank| match fs::read(self.0.path().join(format!("copy-{rank}"))).unwrap() {
            copy if copy == self.1 => "whole",
            copy if copy == b"old" => "untouched",
            _ => "damaged",
        })
    }

    /// Kills `victim` once rank 2 has written some of its copy.
    fn kill_midway(&self, victim: usize) -> crate::harness::Finished {
        let mut job = start(&mut self.job("echo $PINWIRE_RANK $$; exec $CAST source copy-{rank}"));
        let mut lines = job.lines(4);
        lines.sort();
        let process = |rank: usize| &lines[rank][2..];
        eventually("the copy is under way", || {
            let counts = fs::read_to_string(format!("/proc/{}/io", process(2))).unwrap();
            let written = counts.lines().find_map(|line| line.strip_prefix("wchar: "))?;
            (written.parse::<usize>().unwrap() > 1 << 20).then_some(())
        });
        kill_process(pid(process(victim)), Signal::KILL).unwrap();
        job.finish().exited(137)
    }
}

#[test]
fn every_copy_is_whole_and_has_the_permissions_whatever_the_length() {
    for len in [0, 1, 1 << 20, (5 << 20) + 3] {
        let scene = Scene::new(len);
        let path = |name| scene.0.path().join(name);
        fs::set_permissions(path("source"), fs::Permissions::from_mode(0o750)).unwrap();
        finish(&mut scene.job("$CAST source copy-{rank}")).exited(0);
        assert_eq!(scene.copies(), ["whole"; 3]);
        assert_eq!(fs::metadata(path("copy-3")).unwrap().permissions().mode() & 0o777, 0o750);
    }
}

#[test]
fn a_directory_takes_the_copy_under_the_name_of_the_source() {
    let scene = Scene::new(100);
    finish(&mut scene.job("mkdir in-$PINWIRE_RANK; $CAST ./source in-{rank}")).exited(0);
    assert_eq!(fs::read(scene.0.path().join("in-2/source")).unwrap(), scene.1);
}

#[test]
fn a_receiver_that_cannot_write_is_named_while_the_others_finish() {
    let scene = Scene::new(3 << 20);
    let script =
        "[ $PINWIRE_RANK != 1 ] || exec $CAST source nowhere/copy; $CAST source copy-{rank}";
    finish(&mut scene.job(script)).exited(1).said("rank 1 has no copy: cannot write nowhere/copy");
    assert_eq!(scene.copies(), ["untouched", "whole", "whole"]);
}

#[test]
fn a_receiver_that_is_killed_is_named_while_the_others_finish() {
    let scene = Scene::new(96 << 20);
    scene.kill_midway(1).said("rank 1 was lost");
    assert_eq!(scene.copies(), ["untouched", "whole", "whole"]);
}

#[test]
fn killing_the_sender_leaves_every_destination_untouched() {
    let scene = Scene::new(96 << 20);
    scene.kill_midway(0).said("rank 3 has no copy: rank 0 was lost");
    assert_eq!(scene.copies(), ["untouched"; 3]);
}

#[test]
fn a_source_that_cannot_be_read_touches_nothing() {
    let scene = Scene::new(1);
    for (source, words) in
        [("absent", "No such file"), (".", "regular"), ("/proc/version", "changed")]
    {
        finish(&mut scene.job(&format!("$CAST {source} copy-{{rank}}"))).exited(1).said(words);
        assert_eq!(scene.copies(), ["untouched"; 3]);
    }
    finish(pinwire("cast source copy").current_dir(&scene.0)).exited(125).said("launcher");
}

#[test]
fn progress_shows_on_a_terminal() {
    let scene = Scene::new(4 << 20);
    let job = format!("{PINWIRE} run -n 4 -- {PINWIRE} cast source copy-{{rank}}");
    let mut terminal = Command::new("script");
    terminal.args(["-qec", &job, "/dev/null"]).stdin(std::process::Stdio::null());
    let screen = finish(terminal.current_dir(&scene.0)).exited(0).stdout;
    assert!(String::from_utf8_lossy(&screen).contains("sent 2 of 4 MiB (50%)"));
}

mod cluster {
    use super::*;

    #[test]
    #[ignore = "needs namespaces"]
    fn a_full_disk_is_named_while_the_others_finish() {
        let scene = Scene::new(3 << 20);
        let script = r#"[ $PINWIRE_RANK = 2 ] || exec $CAST source copy-{rank}
        mkdir small; exec unshare --map-root-user --mount sh -ec \
            'mount -t tmpfs -o size=1m none small; $CAST source small; ls -A small'"#;
        let job =
            finish(&mut scene.job(script)).exited(1).said("rank 2 has no copy").said("No space");
        assert_eq!((scene.copies(), job.stdout), (["whole", "untouched", "whole"], Vec::new()));
    }
}
