//! Tests that move real messages: within this process, and between the ranks of a job.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Result, ensure};
use pinwire::{Builder, Group, Transport};
use pinwire_bootstrap::Settings;
use pinwire_bootstrap::settings::TransportChoice;

use super::findings::{Findings, Loopback, Path};

/// Many packets' worth, so that a wrong MTU shows.
const WORDS: usize = 16 << 10;
const LOOPBACK_TIMEOUT: Duration = Duration::from_secs(30);
/// `PINWIRE_PORTS` may have room only for the job's own ranks.
const LOOPBACK_PORTS: RangeInclusive<u16> = 49152..=65535;
const CHECK_THE_NETWORK: &str = "run this on every rank with the same PINWIRE_SECRET, let \
    PINWIRE_PORTS through the firewall, and check PINWIRE_INTERFACE, PINWIRE_GID_INDEX and the MTU";
const FIND_THE_CAUSE: &str = "run this again with PINWIRE_TRANSPORT=verbs for the cause, and check \
    PINWIRE_DEVICE and PINWIRE_GID_INDEX on both hosts";

/// Says whether two ranks in this process can use `transport`.
pub(super) fn loopback(transport: Transport, findings: &mut Findings) -> bool {
    let builder = Builder::new().transport(transport).ports(LOOPBACK_PORTS);
    let ranks = builder.startup_timeout(LOOPBACK_TIMEOUT).local(2, |world| {
        trade(&world, LOOPBACK_TIMEOUT).into_iter().try_for_each(|(_, outcome)| outcome.map(drop))
    });
    let outcome: Result<()> = ranks.map_err(Into::into).and_then(|all| all.into_iter().collect());
    if let Err(error) = &outcome {
        findings
            .fault(format_args!("{transport} fails on this host: {error:#}"), remedy(transport));
    }
    findings.loopback.push(Loopback { transport: transport.to_string(), works: outcome.is_ok() });
    outcome.is_ok()
}

fn remedy(transport: Transport) -> &'static str {
    match transport {
        Transport::Shm => "allow memfd_create and Unix sockets, or set PINWIRE_TRANSPORT=tcp",
        Transport::Tcp => {
            "bring loopback up with `ip link set lo up`, and let the firewall pass it"
        }
        _ => {
            "verbs needs `--features verbs`, an active port (`rdma link`) and locked memory \
             (`ulimit -l`); PINWIRE_TRANSPORT=tcp needs none of them"
        }
    }
}

/// Joins the launcher's job, and tests the path to each other rank.
pub(super) fn paths(settings: &Settings, findings: &mut Findings) {
    let world = match pinwire::init() {
        Ok(world) => world,
        Err(error) => return findings.fault(error, CHECK_THE_NETWORK),
    };
    findings.rank = Some(world.rank());
    for (rank, outcome) in trade(&world, settings.startup_timeout) {
        let has_fallen_back =
            matches!(outcome, Ok(Transport::Tcp)) && settings.transport == TransportChoice::Auto;
        if let Some(device) = world.device().filter(|_| has_fallen_back) {
            let problem = format_args!("rank {rank} is reached by TCP, and not through {device}");
            findings.warn(problem, FIND_THE_CAUSE);
        }
        let transport = outcome.map_err(|error| {
            findings.fault(format_args!("no path to rank {rank}: {error:#}"), CHECK_THE_NETWORK);
        });
        findings.paths.push(Path { rank, transport: transport.ok().map(|used| used.to_string()) });
    }
    if let Err(error) = world.close() {
        findings.fault(error, CHECK_THE_NETWORK);
    }
}

/// Sends to every other rank before it waits for any, so that one bad path spoils no other.
fn trade(world: &Group, timeout: Duration) -> Vec<(usize, Result<Transport>)> {
    let message = |sender: usize| (0..WORDS).map(move |index| (index * 31 + sender) as u32);
    let start = |peer| {
        (peer, world.alloc_from(message(world.rank())).map(|buf| world.to(peer).start_send(buf)))
    };
    let sends: Vec<_> = (0..world.size()).filter(|&peer| peer != world.rank()).map(start).collect();
    let receive = |peer| {
        let (words, _) = world.from(peer).timeout(timeout).take::<u32>()?;
        ensure!(words.iter().copied().eq(message(peer)), "a message arrived damaged");
        Ok(world.transport_to(peer)?)
    };
    // A dropped request goes on, and its receiver is the one to say whether it arrived.
    let finish = |(peer, send): (usize, pinwire::Result<_>)| {
        (peer, send.map_err(Into::into).and_then(|_send| receive(peer)))
    };
    sends.into_iter().map(finish).collect()
}
