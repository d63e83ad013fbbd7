//! The process that a guest boots into. It runs the job that the host sends, and relays its streams.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, fchmod};

use super::protocol::{self, Kind};
use crate::{launch, report};

/// `init.sh` spells this out too.
pub(crate) const SUBCOMMAND: &str = "internal-guest-agent";

/// The sending side of the port, which takes one whole frame at a time.
#[derive(Clone)]
struct Host(Arc<Mutex<File>>);

impl Host {
    fn send(&self, kind: Kind, body: &[u8]) -> io::Result<()> {
        protocol::send(&*self.0.lock().unwrap_or_else(PoisonError::into_inner), kind, body)
    }
}

pub(crate) fn main() -> Result<u8> {
    ensure!(std::process::id() == 1, "{SUBCOMMAND} runs only as a guest's first process");
    let port = open_port()?;
    let host = Host(Arc::new(Mutex::new(port.try_clone()?)));
    // Until the host's end is connected a read finds nothing, but a write waits for it.
    host.send(Kind::Alive, &[])?;
    let heart = host.clone();
    thread::Builder::new().spawn(move || {
        while heart.send(Kind::Alive, &[]).is_ok() {
            thread::sleep(Duration::from_secs(1));
        }
    })?;

    let status = run(BufReader::new(port), &host).or_else(|error| {
        let message = format!("pinwire: {error:#}\n");
        host.send(Kind::Stderr, message.as_bytes()).map(|()| report::OWN_FAILURE)
    })?;
    host.send(Kind::Exit, &[status])?;
    // Other guests may still need this kernel to acknowledge or resend packets.
    loop {
        thread::park();
    }
}

/// The port appears some time after its driver loads. The host's deadline bounds the wait.
fn open_port() -> Result<File> {
    loop {
        let ports = fs::read_dir("/sys/class/virtio-ports").context("no virtio serial driver")?;
        for port in ports.flatten() {
            let name = fs::read_to_string(port.path().join("name")).unwrap_or_default();
            if name.trim() == protocol::PORT {
                let path = Path::new("/dev").join(port.file_name());
                let opened = File::options().read(true).write(true).open(&path);
                return opened.with_context(|| format!("cannot open {}", path.display()));
            }
        }
        thread::sleep(Duration::from_millis(10));
    }
}

fn run(mut port: BufReader<File>, host: &Host) -> Result<u8> {
    let mut command = receive_job(&mut port)?;
    let (stdin, input) = io::pipe()?;
    let (output, stdout) = io::pipe()?;
    let (errors, stderr) = io::pipe()?;
    for pipe in [&input, &stdout, &stderr] {
        // A command that gives up root can then still open /dev/stdout and its like.
        fchmod(pipe, Mode::from_raw_mode(0o666))?;
    }
    let mut child = command.stdin(stdin).stdout(stdout).stderr(stderr).spawn()?;
    // The command holds the job's ends of the pipes open.
    drop(command);

    thread::Builder::new().spawn(move || feed(port, input))?;
    let relay = |pipe, kind| {
        let host = host.clone();
        let relay = move || protocol::in_pieces(pipe, |piece| host.send(kind, piece));
        thread::Builder::new().spawn(relay)
    };
    let relays = [relay(output, Kind::Stdout)?, relay(errors, Kind::Stderr)?];
    let status = child.wait()?;
    ensure!(status.code().is_some(), "the job's supervisor {}", report::ending(status));
    for relay in relays {
        relay.join().ok().context("the relay of output panicked")??;
    }
    Ok(report::code(status))
}

fn receive_job(mut port: impl Read) -> Result<Command> {
    let mut command = launch::supervisor_command();
    command.env_clear();
    loop {
        let (kind, body) = protocol::receive(&mut port)?;
        let text = OsStr::from_bytes(&body);
        match (kind, body.iter().position(|&byte| byte == 0)) {
            (Kind::Argument, None) => command.arg(text),
            (Kind::Variable, Some(end)) => {
                command.env(OsStr::from_bytes(&body[..end]), OsStr::from_bytes(&body[end + 1..]))
            }
            (Kind::Start, None) => {
                std::env::set_current_dir(text).with_context(|| {
                    format!("the guest cannot enter the working directory {}", text.display())
                })?;
                return Ok(command);
            }
            _ => return Err(protocol::malformed().into()),
        };
    }
}

/// Copies standard input to the job until either is done with it.
fn feed(mut port: impl Read, mut input: PipeWriter) {
    while let Ok((Kind::Stdin, piece)) = protocol::receive(&mut port) {
        if piece.is_empty() || input.write_all(&piece).is_err() {
            return;
        }
    }
}
