//! An attached link: its state, its wake-ups and its end.

mod inbox;
mod input;
mod output;
mod streams;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use pinwire_engine::transport::{Limits, PeerId, Sink};
use pinwire_memory::Limit;

use self::inbox::Inbox;
pub(crate) use self::input::LINGER;
use self::streams::Outgoing;
use crate::barrier;
use crate::cells::Cells;
use crate::chunks::{Chunk, Chunks};
use crate::cma::{Offerer, Taker};
use crate::gifts::{Departed, Lending, Loans, Releases};
use crate::handshake::Link;
use crate::layout::MAX_PAYLOAD;
use crate::method::Chooser;
use crate::quarantine::Quarantine;
use crate::reads::Read;
use crate::regions::{Mapped, Shown};
use crate::ring::{Consumer, Producer};
use crate::signal::{Doorbell, Notifier, Watcher};
use crate::socket::{Listener, Speaker};
use crate::spare::Spare;
use crate::waker::Waker;

const LIMITS: Limits = Limits { frame: MAX_PAYLOAD, eager: 256 << 10, expose: 32 << 10 };

/// What all of a rank's channels draw on.
#[derive(Debug)]
pub(crate) struct Commons {
    pub(crate) waker: Arc<Waker>,
    pub(crate) chunks: Chunks,
    pub(crate) shown: Shown,
    pub(crate) spare: Spare,
    pub(crate) lending: Lending,
    pub(crate) departed: Departed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Open,
    /// The peer has gone, but what it wrote is still being delivered.
    Draining,
    /// Only the report is left.
    Ended,
}

#[derive(Debug)]
pub(crate) struct Channel {
    state: State,
    /// Whether a poll has more to do here than look at the ring.
    has_chores: bool,
    is_announced: bool,
    /// Whether anything has arrived since [`Channel::take_activity`].
    is_active: bool,
    cause: Option<io::Error>,

    output: Producer,
    sent: Notifier,
    room: Watcher,
    /// How far the peer had read when output was refused, until it reads on.
    refused_at: Option<u64>,
    /// Each is free once the peer has read up to its position.
    chunks: VecDeque<(u64, Chunk)>,
    outgoing: Option<Outgoing>,
    offerer: Offerer,
    /// Whether a frame has left since anything arrived.
    is_in_burst: bool,
    is_closed: Cells<8>,
    peers_doorbell: Doorbell,

    input: Consumer,
    /// How far `output` had come when a frame was last asked for.
    written_at_take: u64,
    arrivals: Watcher,
    consumed: Notifier,
    inbox: Inbox,
    reads: VecDeque<Read>,
}

impl Channel {
    pub(crate) fn new(peer: PeerId, link: Link, releases: &Releases) -> Self {
        let Link { speaker, listener, output, input, peers_home, may_skip_fences, process } = link;
        Self {
            state: State::Open,
            has_chores: true,
            is_announced: false,
            is_active: false,
            cause: None,
            output: Producer::new(output.ring),
            sent: Notifier::new(output.arrivals, may_skip_fences),
            room: Watcher::new(output.room),
            refused_at: None,
            chunks: VecDeque::new(),
            outgoing: None,
            is_in_burst: false,
            offerer: Offerer::new(output.offer, process.is_none()),
            is_closed: output.is_closed,
            peers_doorbell: peers_home.doorbell,
            input: Consumer::new(input.ring),
            written_at_take: 0,
            arrivals: Watcher::new(input.arrivals),
            consumed: Notifier::new(input.room, may_skip_fences),
            inbox: Inbox {
                peer,
                listener,
                tenancy: releases.tenancy(peer, speaker),
                peers_chunks: peers_home.chunks,
                taker: Taker::new(input.offer, process),
                chooser: Chooser::new(input.plans, output.plans),
                peer_has_closed: input.is_closed,
                has_heard_end: false,
                regions: Mapped::default(),
                loans: Loans::default(),
            },
            reads: VecDeque::new(),
        }
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.state == State::Open
    }

    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.state == State::Ended
    }

    pub(crate) fn speaker(&self) -> &Speaker {
        &self.inbox.tenancy.speaker
    }

    pub(crate) fn listener(&self) -> &Listener {
        &self.inbox.listener
    }

    /// Whether [`Channel::poll`] might do anything.
    #[inline]
    pub(crate) fn may_have_work(&self) -> bool {
        self.has_chores || !self.input.is_empty()
    }

    /// Whether [`Channel::poll`] would do anything, or an offer must be watched, which rings no bell.
    pub(crate) fn has_work(&self) -> bool {
        !self.input.is_empty()
            || !self.is_announced
            || !self.is_open()
            || !self.reads.is_empty()
            || self.offerer.has_offer()
            || self.refused_at.is_some_and(|position| self.output.published() != Ok(position))
    }

    pub(crate) fn take_activity(&mut self) -> bool {
        std::mem::take(&mut self.is_active)
    }

    /// Asks the peer to knock when there is work.
    pub(crate) fn request_knock(&mut self) {
        self.arrivals.request(self.inbox.peer.index());
        if self.refused_at.is_some() {
            self.room.request(self.inbox.peer.index());
        }
    }

    /// Those that [`Channel::request_knock`] used.
    pub(crate) fn watchers(&self) -> impl Iterator<Item = &Watcher> {
        std::iter::once(&self.arrivals).chain(self.refused_at.map(|_| &self.room))
    }

    #[cold]
    fn knock(&self, knocker: usize) {
        if self.peers_doorbell.knock(knocker) {
            self.speaker().ring();
        }
    }

    /// Reads the socket, and notices if the peer has gone.
    pub(crate) fn listen(&mut self, spare: &mut Spare) {
        match self.inbox.listen(spare) {
            Ok(()) => self.notice_departure(),
            Err(error) => self.end(Some(error)),
        }
    }

    fn notice_departure(&mut self) {
        if self.is_open() && (self.inbox.has_heard_end || self.inbox.peer_has_closed()) {
            (self.state, self.has_chores) = (State::Draining, true);
        }
    }

    /// Stops all traffic. What was sent is in memory that the peer has mapped, so it still arrives.
    #[cold]
    pub(crate) fn end(&mut self, cause: Option<io::Error>) {
        if self.has_ended() {
            return;
        }
        self.revoke_offer();
        let limit = cause.as_ref().and_then(Limit::behind);
        let explain =
            |limit| io::Error::other(format!("this rank cannot map its gift, since {limit}"));
        (self.state, self.has_chores, self.cause) =
            (State::Ended, true, limit.map(explain).or(cause));
        // Release: pairs with `Inbox::peer_has_closed`, so that the peer drains all that we wrote.
        self.is_closed.word(0).store(limit.map_or(0, |limit| limit as u64) << 1 | 1, Release);
        // Pairs with the barrier in `advance_read`: a peer that copies anything we write from now
        // on into memory that was exposed also sees the flag.
        barrier::full();
        self.speaker().ring();
    }

    /// Makes the last reports of a channel that has ended.
    pub(crate) fn report_end(&mut self, sink: &mut impl Sink) {
        for read in self.reads.drain(..) {
            sink.read_ended(read.id, read.into, false);
        }
        sink.closed(self.inbox.peer, self.cause.take());
    }

    pub(crate) fn into_quarantine(self, departed: &mut Departed) -> Quarantine {
        departed.add(Arc::downgrade(&self.inbox.tenancy));
        let chunks = self.chunks.into_iter().map(|(_, chunk)| chunk).collect();
        Quarantine { listener: self.inbox.listener, loans: self.inbox.loans, chunks }
    }
}
