//! `pinwire bench --listen`: rank 0 of two, which tells a person how to start the other.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use pinwire::Builder;
use pinwire_bootstrap::{Interface, Settings, interfaces};

use super::Args;
use crate::launch::random_hex;
use crate::report::say;

/// Next to perftest's 18515, so that both can run.
const DEFAULT_PORT: u16 = 18516;
/// Bridges whose addresses usually mean nothing on another host.
const PRIVATE_BRIDGES: [&str; 5] = ["docker", "br-", "virbr", "cni", "podman"];

/// Prints the other side's command, and returns this side's place in the job.
pub(super) fn invite(args: &Args, settings: &Settings) -> Result<Builder> {
    let interface = best_interface(settings)?;
    let port = settings.ports.as_ref().map_or(DEFAULT_PORT, |ports| *ports.start());
    let coordinator = SocketAddr::new(interface.address, port);
    let secret = random_hex::<16>()?;
    say(format_args!(
        "listening on {} (PINWIRE_INTERFACE chooses another). Within {}, run this on the other \
         host:\n\nPINWIRE_RANK=1 PINWIRE_SIZE=2 PINWIRE_COORDINATOR='{coordinator}' \
         PINWIRE_SECRET={secret} pinwire bench {}\n",
        interface.name,
        humantime::format_duration(settings.startup_timeout),
        options(args),
    ));
    Ok(Builder::new().rank(0).size(2).coordinator(coordinator).secret(secret))
}

fn best_interface(settings: &Settings) -> Result<Interface> {
    let admitted = interfaces()?.into_iter().filter(|found| settings.interface.admits(found));
    let best = admitted.min_by_key(|Interface { name, address, .. }| {
        let is_private = PRIVATE_BRIDGES.iter().any(|prefix| name.starts_with(prefix));
        (address.is_loopback(), is_private, address.is_ipv6())
    });
    best.context("PINWIRE_INTERFACE allows no interface that is up; `pinwire doctor` lists them")
}

/// Built from the parsed values, not from what was typed, so no word needs quoting.
fn options(args: &Args) -> String {
    let plan = args.plan();
    let (name, buffers) = (plan.benchmark.name, plan.buffers.name());
    let mut text = format!("{name} --buffers {buffers} --time {}", plan.budget.as_secs_f64());
    if plan.sizes != plan.benchmark.sizes {
        let sizes: Vec<_> = plan.sizes.iter().map(usize::to_string).collect();
        text += &format!(" --sizes {}", sizes.join(","));
    }
    if let Some(transport) = args.transport {
        text += &format!(" --transport {}", transport.name());
    }
    text
}
