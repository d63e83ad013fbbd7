//! Makes exactly one link to each peer that is wanted, or that calls.
//!
//! When two ranks call each other at once, the lower rank's call is welcomed and the other is told
//! that they crossed. A link for which either lacks a descriptor or a thread is tried again, since
//! other handshakes hold those only for a moment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::Socket;

use super::handshake::{Handshake, Setback};
use super::operator::{Directory, PAUSE};
use super::{Bell, Linker, Parting};
use crate::net::{Caller, Dial, Failure, Purpose, Ready, Reason, Verdict, Watch};
use crate::settings::TransportChoice;
use crate::shortage::Alarm;
use crate::with_remedy;

/// Bounds the handshake threads of a whole job, when every rank calls every other at once.
const CALLS_AT_ONCE: usize = 8;
/// After this long a call stops counting, so that stopped peers do not hold up the rest.
const SLOW_CALL: Duration = Duration::from_secs(1);
/// How long a failure waits for the control connections to say that the peer has left or died.
const GRACE: Duration = Duration::from_secs(1);
/// How often a handshake on this host fails in a row before that is believed. A peer that runs out of
/// descriptors in the middle of one can only hang up.
const LOCAL_TRIES: u8 = 4;

pub(super) struct Links<L: Linker> {
    directory: Directory,
    linker: Arc<L>,
    bell: Arc<Bell>,
    peers: Vec<Peer>,
    /// The links that are being made.
    tasks: BTreeMap<u32, Task<L::Link>>,
    last_linked: Instant,
    alarm: Alarm,
}

#[derive(Clone, Default)]
struct Peer {
    is_wanted: bool,
    is_linked: bool,
    /// Whether a Unix socket reached it, but memory could not be shared.
    is_apart: bool,
    local_failures: u8,
    parting: Option<Parting>,
    /// Since when a shortage has held the link up, and the words for it.
    shortage: Option<(Instant, String)>,
}

enum Task<Link> {
    /// To be dialled at this time, or as soon after as there is room.
    Due(Instant),
    Dialling(Dial, Instant),
    /// The time is that of the dial, if this side made it.
    Shaking(Handshake<Link>, Option<Instant>),
    /// To be reported at this time.
    Failed(String, Instant),
}

impl<L: Linker> Links<L> {
    pub(super) fn new(directory: Directory, linker: L, bell: Arc<Bell>) -> Self {
        let peers = vec![Peer::default(); directory.roster.size() as usize];
        let (linker, tasks, alarm) = (Arc::new(linker), BTreeMap::new(), Alarm::default());
        Self { directory, linker, bell, peers, tasks, last_linked: Instant::now(), alarm }
    }

    pub(super) fn want(&mut self, rank: u32) {
        let Some(peer) = self.peers.get_mut(rank as usize) else { return };
        peer.is_wanted = true;
        if peer.is_linked || peer.parting.is_some() {
            return;
        }
        if rank != self.directory.roster.rank() {
            self.tasks.entry(rank).or_insert(Task::Due(Instant::now()));
        } else {
            self.loop_back(rank);
        }
    }

    fn loop_back(&mut self, me: u32) {
        self.tasks.remove(&me);
        let outcome = self.linker.loopback().and_then(|link| self.attach(me, link));
        match outcome.map_err(Setback::from) {
            Ok(()) => {}
            Err(Setback::Failed(error)) => self.part(me, Parting::Unreachable(error.to_string())),
            Err(shortage) => self.suffer(me, shortage),
        }
    }

    pub(super) fn answer(&mut self, caller: Caller) {
        let rank = caller.request.rank;
        let peer = &self.peers[rank as usize];
        let verdict = match self.tasks.get(&rank) {
            _ if peer.is_linked || peer.parting.is_some() => Verdict::Declined,
            Some(Task::Shaking(..)) => Verdict::Crossed,
            Some(Task::Dialling(..)) if self.directory.roster.rank() < rank => Verdict::Crossed,
            // A call of our own that this replaces was not welcomed, since the caller was dialling.
            _ => Verdict::Welcome,
        };
        if let Some(socket) = caller.answer(verdict) {
            self.shake(rank, socket, None);
        }
    }

    /// Takes the outcome of a handshake.
    pub(super) fn collect(&mut self, rank: u32) {
        let Some(Task::Shaking(handshake, _)) = self.tasks.remove(&rank) else { return };
        let is_local = handshake.is_local;
        let may_fall_back =
            is_local && self.directory.roster.transport_to(rank) == TransportChoice::Auto;
        let outcome = handshake.finish().and_then(|link| {
            self.attach(rank, link).map_err(|error| Setback::Failed(error.into()))
        });
        let peer = &mut self.peers[rank as usize];
        match (outcome, peer.parting.clone()) {
            (_, Some(parting)) => self.report(rank, parting),
            (Ok(()), None) => {}
            (Err(Setback::Failed(_)), None)
                if is_local && peer.local_failures + 1 < LOCAL_TRIES =>
            {
                peer.local_failures += 1;
                self.retry(rank, Instant::now() + PAUSE);
            }
            (Err(Setback::Failed(error)), None) if may_fall_back => {
                tracing::warn!(rank, %error, "cannot share memory, so trying the network");
                peer.is_apart = true;
                self.retry(rank, Instant::now());
            }
            (Err(setback), None) => self.suffer(rank, setback),
        }
    }

    pub(super) fn is_shaking(&self) -> bool {
        self.tasks.values().any(|task| matches!(task, Task::Shaking(..)))
    }

    pub(super) fn part(&mut self, rank: u32, parting: Parting) {
        let peer = &mut self.peers[rank as usize];
        if peer.parting.is_some() {
            return;
        }
        peer.parting = Some(parting.clone());
        match self.tasks.get(&rank) {
            // The peer may have finished its side, sent and left, so `collect` has the last word.
            Some(Task::Shaking(handshake, _)) if parting == Parting::Silent => {
                handshake.interrupt()
            }
            Some(Task::Shaking(..)) => {}
            _ => {
                self.tasks.remove(&rank);
                self.report(rank, parting);
            }
        }
    }

    /// A peer that a long shortage has kept out gives up at about the same time as this rank would,
    /// and its departure must not hide the cause.
    fn report(&self, rank: u32, parting: Parting) {
        let shortage = self.peers[rank as usize].shortage.as_ref();
        let cause = shortage.filter(|(since, _)| since.elapsed() >= self.directory.silence / 2);
        let unreachable =
            |(_, words): &(_, String)| Parting::Unreachable(self.explain(rank, words));
        self.linker.parted(rank, cause.map_or(parting, unreachable));
    }

    pub(super) fn advance(&mut self, ready: &Ready, now: Instant) {
        let ranks: Vec<_> = self.tasks.keys().copied().collect();
        for &rank in &ranks {
            match self.tasks.get_mut(&rank) {
                Some(&mut Task::Dialling(ref mut dial, since)) => {
                    if let Some(outcome) = dial.advance(ready, now) {
                        self.conclude(rank, outcome, since);
                    }
                }
                Some(Task::Failed(reason, time)) if *time <= now => {
                    let parting = Parting::Unreachable(std::mem::take(reason));
                    self.part(rank, parting);
                }
                _ => {}
            }
        }
        // Starting above this rank spreads a whole job's first calls over all of its ranks.
        let (below, above) =
            ranks.split_at(ranks.partition_point(|&rank| rank < self.directory.roster.rank()));
        let is_due =
            |rank: &&u32| matches!(self.tasks.get(rank), Some(Task::Due(time)) if *time <= now);
        let room = CALLS_AT_ONCE.saturating_sub(self.calls(now).count());
        let due: Vec<_> = above.iter().chain(below).filter(is_due).take(room).collect();
        due.into_iter().for_each(|&rank| self.dial(rank, now));
    }

    pub(super) fn watch<'fd>(&'fd self, watch: &mut Watch<'fd>) {
        let now = Instant::now();
        let next_room = self.calls(now).min().filter(|_| self.calls(now).count() >= CALLS_AT_ONCE);
        for task in self.tasks.values() {
            match task {
                Task::Due(time) => watch.until(next_room.map_or(*time, |room| room.max(*time))),
                Task::Dialling(dial, _) => dial.watch(watch),
                Task::Shaking(..) => {}
                Task::Failed(_, time) => watch.until(*time),
            }
        }
    }

    /// When each call that counts against the limit stops counting.
    fn calls(&self, now: Instant) -> impl Iterator<Item = Instant> {
        let ends = self.tasks.values().filter_map(|task| match task {
            Task::Dialling(_, since) | Task::Shaking(_, Some(since)) => Some(*since + SLOW_CALL),
            _ => None,
        });
        ends.filter(move |end| *end > now)
    }

    fn dial(&mut self, rank: u32, now: Instant) {
        let roster = &self.directory.roster;
        if rank == roster.rank() {
            return self.loop_back(rank);
        }
        let (local, network) = match roster.transport_to(rank) {
            TransportChoice::Auto => (!self.peers[rank as usize].is_apart, true),
            TransportChoice::Shm => (true, false),
            TransportChoice::Verbs | TransportChoice::Tcp => (false, true),
        };
        let routes = local.then(|| roster.local_route(rank)).into_iter();
        let routes = routes.chain(roster.network_routes(rank).filter(|_| network));
        let dial = self.directory.dial(rank, Purpose::Link, routes.collect());
        let dial = dial.by_speed(|address| roster.speed_to(rank, address));
        self.tasks.insert(rank, Task::Dialling(dial, now));
    }

    fn conclude(&mut self, rank: u32, outcome: Result<(Verdict, Socket), Failure>, since: Instant) {
        match outcome {
            Ok((Verdict::Welcome, socket)) => self.shake(rank, socket, Some(since)),
            Ok((Verdict::Declined, _)) => self.fail(rank, "it has given this rank up"),
            Err(failure) if failure.reason == Reason::Short => {
                self.hold(rank, failure.to_string());
            }
            Err(failure) if failure.reason != Reason::Busy => self.fail(rank, failure),
            Ok((Verdict::Crossed, _)) | Err(_) => self.retry(rank, Instant::now() + PAUSE),
        }
    }

    fn shake(&mut self, rank: u32, socket: Socket, dialled: Option<Instant>) {
        match Handshake::start(
            self.linker.clone(),
            self.bell.clone(),
            rank,
            socket,
            dialled.is_some(),
        ) {
            Ok(handshake) => drop(self.tasks.insert(rank, Task::Shaking(handshake, dialled))),
            Err(setback) => self.suffer(rank, setback),
        }
    }

    fn suffer(&mut self, rank: u32, setback: Setback) {
        match setback {
            Setback::ShortHere(shortage) => {
                if self.hold(rank, format!("this rank {shortage}")) >= SLOW_CALL {
                    self.alarm.raise(shortage);
                }
            }
            Setback::ShortThere(shortage) => {
                self.hold(rank, format!("it {shortage}"));
            }
            Setback::Failed(error) => self.fail(rank, error),
        }
    }

    /// Tries again unless a shortage has stopped all linking for too long. Returns how long it has.
    fn hold(&mut self, rank: u32, words: String) -> Duration {
        let (now, peer) = (Instant::now(), &mut self.peers[rank as usize]);
        let since = peer.shortage.take().map_or(now, |(since, _)| since);
        (peer.shortage, peer.local_failures) = (Some((since, words.clone())), 0);
        let stalled = now - since.max(self.last_linked);
        self.tasks.remove(&rank);
        if stalled < self.directory.silence {
            self.retry(rank, now + PAUSE);
        } else {
            self.part(rank, Parting::Unreachable(self.explain(rank, words)));
        }
        stalled
    }

    fn attach(&mut self, rank: u32, link: L::Link) -> std::io::Result<()> {
        self.linker.attach(rank, link)?;
        let peer = &mut self.peers[rank as usize];
        (peer.is_linked, peer.shortage, self.last_linked) = (true, None, Instant::now());
        Ok(())
    }

    fn retry(&mut self, rank: u32, time: Instant) {
        if self.peers[rank as usize].is_wanted {
            self.tasks.insert(rank, Task::Due(time));
        }
    }

    fn fail(&mut self, rank: u32, reason: impl std::fmt::Display) {
        let reason = self.explain(rank, reason);
        tracing::debug!(reason);
        self.tasks.insert(rank, Task::Failed(reason, Instant::now() + GRACE));
    }

    fn explain(&self, rank: u32, reason: impl std::fmt::Display) -> String {
        let peer = self.directory.describe(rank);
        with_remedy(format_args!("no link could be made to {peer}: {reason}"))
    }
}
