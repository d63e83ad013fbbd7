//! Each test here runs in namespaces of its own, which have no route out and end with it.

mod endings;
mod launchers;
mod nesting;
mod networks;

use std::process::Command;

use crate::harness::{Process, ROLE, this_test};

/// Runs the test again inside the namespaces, where this calls `body`.
fn sandboxed(body: impl FnOnce()) {
    if std::env::var_os(ROLE).is_some() {
        shell(
            "mount -t tmpfs none /run
             ip link set lo up
             hostname node0
             printf '127.0.0.1 localhost\n127.0.1.1 node0\n' >/run/hosts
             mount --bind /run/hosts /etc/hosts",
        );
        return body();
    }
    let mut command = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        command.arg("--map-root-user");
    }
    command.args(["--net", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"]);
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
    command.args(this_test()).env(ROLE, "sandbox").env("PATH", path);
    assert!(Process::start(command).succeeds().contains("1 passed"));
}

#[track_caller]
fn shell(script: &str) -> String {
    daemon(script).succeeds()
}

fn daemon(script: &str) -> Process {
    let mut command = Command::new("sh");
    command.args(["-ec", script]);
    Process::start(command)
}
