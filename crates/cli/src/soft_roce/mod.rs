//! `pinwire soft-roce`: runs a command where there is an rxe device.
//!
//! Without one on this host, it boots a [`kernel`] and an [`initramfs`] in each [`guest`]. The
//! guests see this host's files, so this same program runs there as the [`agent`]. The [`session`]
//! sends it the job and takes its output, by the [`protocol`].

pub(crate) mod agent;
mod cache;
mod guest;
mod image;
mod initramfs;
mod kernel;
mod netem;
mod network;
mod protocol;
mod session;
mod tool;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;

use self::guest::Machine;
use self::netem::Netem;
use crate::launch::{self, Job};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run the command as the ranks of a job on this many hosts
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=64))]
    hosts: Option<u8>,
    /// Run the command as this many ranks on each host
    #[arg(long, value_name = "K", value_parser = value_parser!(u16).range(1..))]
    ranks_per_host: Option<u16>,
    /// Give each host this many rxe devices, on separate networks
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u8).range(1..=8))]
    devices: u8,
    #[command(flatten)]
    netem: Netem,
    /// Boot this kernel image, even if this host has an rxe device [default: Debian's]
    #[arg(long, value_name = "PATH")]
    kernel: Option<PathBuf>,
    /// Stop the command after this long, such as 90s or 10m [default: no limit]
    #[arg(long, value_name = "T", value_parser = parse_timeout)]
    timeout: Option<Duration>,
    /// The memory of each guest, such as 512M or 4G
    #[arg(long, value_name = "M", default_value = "2G", value_parser = parse_mebibytes)]
    memory: u64,
    /// The program to run, and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(crate) fn main(args: Args) -> Result<u8> {
    let hosts = args.hosts.unwrap_or(1);
    let netem = args.netem.words();
    ensure!(
        netem.is_empty() || hosts > 1 && args.ranks_per_host.is_none_or(|ranks| ranks == 1),
        "--loss, --delay and --rate act only between hosts, since rxe hands a packet for its own \
         host straight back: give --hosts 2 or more, with one rank on each"
    );
    let may_be_own = hosts == 1 && args.devices == 1 && args.kernel.is_none();
    let device = may_be_own.then(own_device).flatten();
    let size = u32::from(hosts) * u32::from(args.ranks_per_host.unwrap_or(1));
    let mut job = if args.hosts.is_none() && args.ranks_per_host.is_none() {
        Job::plain(args.command)
    } else if device.is_some() {
        Job::on_this_host(args.command, size)?
    } else {
        Job::meeting_at(args.command, size, &network::coordinator())?
    };
    job.set_default("PINWIRE_TRANSPORT", "verbs");
    match device {
        Some(device) => {
            // The library would prefer a hardware device, if this host has one too.
            job.set_default("PINWIRE_DEVICE", device);
            job.plan.timeout = args.timeout;
            launch::run(&job)
        }
        None => {
            let machine =
                Machine::prepare(args.kernel.as_deref(), args.memory, args.devices, netem)?;
            session::run(&machine, hosts, &job, args.timeout)
        }
    }
}

/// The name of an rxe device that is up on this host.
fn own_device() -> Option<OsString> {
    // A container may see the host's devices in /sys and have no way to open them.
    if !Path::new("/dev/infiniband").is_dir() {
        return None;
    }
    let devices = fs::read_dir("/sys/class/infiniband").ok()?.flatten();
    let usable = devices.filter(|device| {
        let state = fs::read_to_string(device.path().join("ports/1/state"));
        // A device may have any name, but only rxe names the interface beneath it in `parent`.
        device.path().join("parent").is_file() && state.is_ok_and(|state| state.starts_with("4:"))
    });
    usable.map(|device| device.file_name()).min()
}

fn parse_timeout(text: &str) -> Result<Duration> {
    let timeout = pinwire_bootstrap::settings::parse_time(text).map_err(anyhow::Error::msg)?;
    ensure!(!timeout.is_zero(), "the time must be more than zero");
    Ok(timeout)
}

fn parse_mebibytes(text: &str) -> Result<u64> {
    let mebibytes = parse_size::Config::new().with_binary().parse_size(text)? >> 20;
    ensure!(mebibytes >= 256, "a guest needs at least 256M");
    Ok(mebibytes)
}
