//! The engine's state, and the poll that moves it along.

use std::task::Waker;

use pinwire_memory::Pool;
use slab::Slab;

use crate::arrival::Arrivals;
use crate::credit::Budget;
use crate::departure::Rosters;
use crate::matching::{Posted, Waiting};
use crate::message::Message;
use crate::peer::{Link, Peer, Peers};
use crate::receive::{Receive, ReceiveStage};
use crate::remote::{AccessId, Remote};
use crate::revocation::Revocations;
use crate::send::{Send, SendStage};
use crate::shrink::Shrinks;
use crate::storage::Storage;
use crate::transport::Transport;
use crate::{BudgetUse, Context, Counters, Departure, Errand, Fault, PeerId, ReceiveId, SendId};

/// An engine's limits.
#[derive(Clone, Debug)]
pub struct Config {
    /// This engine's own id.
    pub me: PeerId,
    /// How many bytes of payload may wait for a receive.
    pub budget: usize,
    /// How many peers will share the budget.
    pub expected_peers: usize,
    /// The largest message for which a receive allocates.
    pub receive_limit: usize,
    /// Where a receive that takes a buffer gets one, if the sender's could not be handed over.
    pub pool: Pool,
}

/// A request of any kind. Its id is valid until it is finished or abandoned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// A send.
    Send(SendId),
    /// A receive.
    Receive(ReceiveId),
    /// An access to a window.
    Access(AccessId),
}

/// One rank's end of the protocol.
#[derive(Debug)]
pub struct Engine<T> {
    // Dropped first, so that no link outlives the memory that it was shown.
    pub(crate) transport: T,
    pub(crate) core: Core,
}

/// Everything but the transport, which is busy calling in while frames arrive. What an arrival
/// calls for is therefore queued, and leaves when the poll is over.
#[derive(Debug)]
pub(crate) struct Core {
    pub(crate) config: Config,
    pub(crate) peers: Peers,
    /// This id and all above it are guests'.
    pub(crate) first_guest: PeerId,
    pub(crate) links: usize,
    /// Peers for which something is queued.
    pub(crate) with_output: Vec<PeerId>,
    pub(crate) rosters: Rosters,
    pub(crate) revocations: Revocations,
    pub(crate) shrinks: Shrinks,
    pub(crate) budget: Budget,
    pub(crate) storage: Storage,

    pub(crate) sends: Slab<Send>,
    pub(crate) receives: Slab<Receive>,
    pub(crate) messages: Slab<Message>,
    pub(crate) posted: Posted,
    pub(crate) waiting: Waiting,
    pub(crate) remote: Remote,
    /// Numbers arrivals and receives.
    pub(crate) clock: u64,
    pub(crate) ready_streak: u8,
    pub(crate) unfinished: usize,
    pub(crate) stuck_sends: usize,
    pub(crate) reads: usize,
    pub(crate) is_leaving: bool,
    /// Why the first abandoned send that failed did so.
    pub(crate) undelivered: Option<Fault>,

    pub(crate) notices: Notices,
}

/// What the engine's owner must act on.
#[derive(Debug, Default)]
pub(crate) struct Notices {
    /// Peers that need a link.
    pub(crate) dials: Vec<PeerId>,
    /// The wakers of requests that have ended.
    pub(crate) wakers: Vec<Waker>,
    /// How many unfinished requests hold a waker.
    pub(crate) wakers_held: usize,
    /// Whether a request ended or a link changed.
    pub(crate) has_news: bool,
    /// Whether anyone has polled since the helper thread last looked.
    pub(crate) was_polled: bool,
}

impl<T: Transport> Engine<T> {
    /// An engine with no links.
    pub fn new(transport: T, config: Config) -> Self {
        let core = Core {
            peers: Peers::default(),
            first_guest: PeerId(u32::MAX),
            links: 0,
            with_output: Vec::new(),
            rosters: Rosters::default(),
            revocations: Revocations::default(),
            shrinks: Shrinks::default(),
            budget: Budget::new(config.budget),
            storage: Storage::new(config.budget),
            sends: Slab::new(),
            receives: Slab::new(),
            messages: Slab::new(),
            posted: Posted::default(),
            waiting: Waiting::default(),
            remote: Remote::default(),
            clock: 0,
            ready_streak: 0,
            unfinished: 0,
            stuck_sends: 0,
            reads: 0,
            is_leaving: false,
            undelivered: None,
            notices: Notices::default(),
            config,
        };
        Self { transport, core }
    }

    /// The transport, to attach links to.
    pub fn transport(&mut self) -> &mut T {
        &mut self.transport
    }

    /// Takes in what has arrived and sends what can leave. Says whether anything happened.
    pub fn poll(&mut self) -> bool {
        self.poll_until(None)
    }

    /// As [`Engine::poll`], but leaves alone what arrives behind the end of `op`.
    pub fn poll_until(&mut self, op: Option<Op>) -> bool {
        self.core.notices.was_polled = true;
        let arrived = self.transport.poll(&mut Arrivals::until(&mut self.core, op));
        self.pump() | arrived
    }

    /// Sends what the transport held back for company.
    pub fn flush(&mut self) {
        self.transport.flush();
    }

    /// The slow part of polling. See [`Transport::check`].
    pub fn check(&mut self) {
        self.transport.check(&mut Arrivals::until(&mut self.core, None));
        self.pump();
    }

    /// Whether `op` can be finished.
    #[inline]
    pub fn has_ended(&self, op: Op) -> bool {
        self.core.has_ended(op)
    }

    /// Why `op` failed, if it has.
    pub fn fault(&self, op: Op) -> Option<&Fault> {
        match op {
            Op::Send(id) => match &self.core.sends[id.0].stage {
                SendStage::Ended(result) => result.as_ref().err(),
                _ => None,
            },
            Op::Receive(id) => match &self.core.receives[id.0].stage {
                ReceiveStage::Ended(Err(fault), _) => Some(fault),
                _ => None,
            },
            Op::Access(id) => self.core.remote.accesses[id.0].result.as_ref()?.as_ref().err(),
        }
    }

    /// What `op` waits for.
    pub fn errand(&self, op: Op) -> Errand {
        match op {
            Op::Send(id) => {
                Errand::Send(self.core.sends[id.0].to, self.core.sends[id.0].payload.len())
            }
            Op::Receive(id) => Errand::Receive(self.core.receives[id.0].filter),
            Op::Access(id) => Errand::Access(self.core.remote.accesses[id.0].site.owner),
        }
    }

    /// Has `waker` woken when `op`, which has not ended, does. Returns the waker that it replaces,
    /// whose destructor is the program's code.
    pub fn set_waker(&mut self, op: Op, waker: Waker) -> Option<Waker> {
        let slot = match op {
            Op::Send(id) => &mut self.core.sends[id.0].waker,
            Op::Receive(id) => &mut self.core.receives[id.0].waker,
            Op::Access(id) => &mut self.core.remote.accesses[id.0].waker,
        };
        self.core.notices.wakers_held += usize::from(slot.is_none());
        slot.replace(waker)
    }

    /// Asks for a link to `peer`. Says whether it is ready to carry messages.
    pub fn connect(&mut self, peer: PeerId) -> Result<bool, Fault> {
        let peer = self.core.reach(peer)?;
        Ok(peer.allowance.low_water != usize::MAX)
    }

    /// A peer that needs a link. Each is named once.
    pub fn next_dial(&mut self) -> Option<PeerId> {
        self.core.notices.dials.pop()
    }

    /// The traffic with one peer so far.
    pub fn counters(&self, peer: PeerId) -> Counters {
        self.core.peers.get(peer).map(|peer| peer.counters).unwrap_or_default()
    }

    /// Where the budget is.
    pub fn budget_use(&self) -> BudgetUse {
        self.core.budget_use()
    }

    /// How many sends, receives and messages the engine holds.
    pub fn holdings(&self) -> [usize; 3] {
        [self.core.sends.len(), self.core.receives.len(), self.core.messages.len()]
    }

    /// Whether something waits to leave, or to be copied, and needs polls for that.
    #[inline]
    pub fn has_output(&self) -> bool {
        !self.core.with_output.is_empty() || self.core.reads > 0 || self.transport.has_output()
    }
}

impl Core {
    #[inline]
    pub(crate) fn has_ended(&self, op: Op) -> bool {
        match op {
            Op::Send(id) => self.sends[id.0].has_ended(),
            Op::Receive(id) => self.receives[id.0].has_ended(),
            Op::Access(id) => self.remote.accesses[id.0].result.is_some(),
        }
    }

    #[inline]
    pub(crate) fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    /// A peer that can still be talked to, which is dialled if this is its first use.
    #[inline]
    pub(crate) fn reach(&mut self, id: PeerId) -> Result<&mut Peer, Fault> {
        if self.is_leaving {
            return Err(Fault::Closed);
        }
        if self.has_let_go_of(id) {
            return Err(Fault::Gone(id, Departure::Left));
        }
        let peer = self.peers.entry(id);
        if let Some(departure) = &peer.departure {
            return Err(Fault::Gone(id, departure.clone()));
        }
        if peer.link == Link::Unused {
            peer.link = Link::Dialling;
            self.notices.dials.push(id);
        }
        Ok(peer)
    }

    /// As [`Core::reach`], for a message in `context`.
    pub(crate) fn reach_in(&mut self, context: Context, id: PeerId) -> Result<&mut Peer, Fault> {
        if self.shrinks.contains(context) {
            return Err(Fault::Shrinking);
        }
        self.reach(id)
    }

    /// Does the accounts for a request that has just ended.
    #[inline]
    pub(crate) fn note_end(&mut self, waker: Option<Waker>) {
        self.unfinished -= 1;
        self.notices.has_news = true;
        self.wake(waker);
    }

    #[inline]
    pub(crate) fn wake(&mut self, waker: Option<Waker>) {
        if let Some(waker) = waker {
            self.notices.wakers_held -= 1;
            self.notices.wakers.push(waker);
        }
    }
}
