//! Attached links, found by peer or by queue pair.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Instant;

use pinwire_engine::transport::PeerId;
use rustc_hash::FxHashMap;

use super::line::{Line, News};
use super::watchdog::Watch;
use crate::accesses::Accesses;
use crate::device::{Device, QueuePair};
use crate::outbox::{Outbox, Terms};
use crate::resources::Pair;

/// A queue pair's number has only 24 bits.
const NO_LINK: (u32, PeerId) = (u32::MAX, PeerId(u32::MAX));

/// The queue pair comes first, so that it is destroyed before the outbox lets go of any memory.
pub(super) struct Link<D: Device> {
    pub(super) pair: Pair<D>,
    pub(super) outbox: Outbox,
    pub(super) accesses: Accesses,
    pub(super) peer: PeerId,
    /// Whether it leads back to this device, unknown to the sink.
    pub(super) is_loopback: bool,
    pub(super) phase: Phase,
    /// False once this side has closed or aborted.
    pub(super) wants_input: bool,
    pub(super) cause: Option<io::Error>,
    pub(super) line: Line,
    pub(super) watch: Watch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// It waits for the peer's NIC to acknowledge everything.
    Closing,
    /// It is halted, and waits for a last note to be flushed. That completion follows all others.
    Draining(Instant),
    /// It is halted and refused the note, so it waits for an empty completion queue instead.
    Stuck,
}

pub(super) struct Links<D: Device> {
    by_peer: Vec<Option<Box<Link<D>>>>,
    by_queue: FxHashMap<u32, PeerId>,
    /// The latest entry found in `by_queue`, since completions come in runs.
    latest: (u32, PeerId),
}

impl<D: Device> Link<D> {
    pub(super) fn new(
        peer: PeerId,
        pair: Pair<D>,
        slots: u32,
        terms: Terms,
        socket: OwnedFd,
    ) -> Self {
        let outbox = Outbox::new(&pair.qp, slots, terms);
        Self {
            pair,
            outbox,
            accesses: Accesses::default(),
            peer,
            is_loopback: false,
            phase: Phase::Open,
            wants_input: true,
            cause: None,
            line: Line::new(socket),
            watch: Watch::default(),
        }
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    /// Whether the peer has ended the link, and if it did so for a fault, why.
    pub(super) fn peer_ending(&mut self) -> Option<Option<io::Error>> {
        match self.line.listen() {
            News::Nothing => {}
            News::Answer => self.watch.note_answer(),
            News::Ended(cause) => return Some(cause),
        }
        None
    }

    pub(super) fn is_halted(&self) -> bool {
        matches!(self.phase, Phase::Draining(_) | Phase::Stuck)
    }
}

impl<D: Device> Links<D> {
    pub(super) fn new() -> Self {
        Self { by_peer: Vec::new(), by_queue: FxHashMap::default(), latest: NO_LINK }
    }

    pub(super) fn insert(&mut self, link: Link<D>) {
        let index = link.peer.index();
        self.by_queue.insert(link.pair.qp.number(), link.peer);
        self.by_peer.resize_with(self.by_peer.len().max(index + 1), || None);
        self.by_peer[index] = Some(Box::new(link));
    }

    pub(super) fn remove(&mut self, peer: PeerId) -> Option<Link<D>> {
        let link = self.by_peer.get_mut(peer.index())?.take()?;
        self.by_queue.remove(&link.pair.qp.number());
        self.latest = NO_LINK;
        Some(*link)
    }

    #[inline]
    pub(super) fn get(&mut self, peer: PeerId) -> Option<&mut Link<D>> {
        self.by_peer.get_mut(peer.index())?.as_deref_mut()
    }

    #[inline]
    pub(super) fn open(&mut self, peer: PeerId) -> Option<&mut Link<D>> {
        self.get(peer).filter(|link| link.is_open())
    }

    #[inline]
    pub(super) fn on_queue(&mut self, queue: u32) -> Option<&mut Link<D>> {
        if self.latest.0 != queue {
            self.latest = (queue, *self.by_queue.get(&queue)?);
        }
        self.get(self.latest.1)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Link<D>> {
        self.by_queue.values().filter_map(|peer| self.by_peer.get(peer.index())?.as_deref())
    }

    pub(super) fn peers(&self) -> Vec<PeerId> {
        self.by_queue.values().copied().collect()
    }
}
