//! The life of a send, from its start to its end.

use std::task::Waker;

use pinwire_memory::Payload;

use crate::engine::Core;
use crate::peer::Link;
use crate::transport::{StreamId, Transport};
use crate::{Address, Arrived, Engine, Fault};

/// Names a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendId(pub(crate) usize);

/// How to send. By default a send ends when its payload is no longer needed.
#[derive(Clone, Copy, Debug, Default)]
pub struct SendMode {
    /// It ends only once a receive has matched it.
    pub synchronous: bool,
    /// The payload itself goes to the receiver, where the transport can do that.
    pub gift: bool,
    /// The payload is never exposed, so that cancelling needs no answer from the receiver.
    pub withdrawable: bool,
}

/// What keeps a send from ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// There is no link yet.
    Connection,
    /// The receiver is not emptying the link.
    Room,
    /// The receiver has not asked for the payload. With it comes the smallest message that this
    /// rank, in its turn, has no room to absorb.
    Match(Option<Arrived>),
}

#[derive(Debug)]
pub(crate) struct Send {
    pub(crate) to: Address,
    pub(crate) payload: Payload,
    pub(crate) mode: SendMode,
    pub(crate) stage: SendStage,
    pub(crate) waker: Option<Waker>,
    /// Nobody will finish it, so it is removed when it ends.
    pub(crate) is_abandoned: bool,
    pub(crate) is_stuck: bool,
}

#[derive(Debug)]
pub(crate) enum SendStage {
    Queued,
    Announced {
        stream: StreamId,
        is_exposed: bool,
    },
    /// Announced and exposed, and the receiver has been asked to let go.
    Withdrawing,
    Streaming {
        stream: StreamId,
        sent: usize,
    },
    Ended(Result<(), Fault>),
}

impl Send {
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.stage, SendStage::Ended(_))
    }
}

impl<T: Transport> Engine<T> {
    /// Starts a send, behind all earlier ones to the same peer.
    pub fn start_send(&mut self, to: Address, payload: Payload, mode: SendMode) -> SendId {
        let core = &mut self.core;
        let stage = SendStage::Queued;
        let send =
            Send { to, payload, mode, stage, waker: None, is_abandoned: false, is_stuck: false };
        let id = SendId(core.sends.insert(send));
        core.unfinished += 1;
        match core.reach_in(to.context, to.peer) {
            Ok(peer) => {
                peer.backlog.push_back(id);
                core.list_output(to.peer);
                self.pump();
                let peer = self.core.peers.entry(to.peer);
                let is_stalled = !peer.backlog.is_empty() && peer.allowance.low_water != usize::MAX;
                peer.counters.stalls += u64::from(is_stalled);
            }
            Err(fault) => core.end_send(id, Err(fault)),
        }
        id
    }

    /// The payload and the result, if the send has ended. Its id is then spent.
    pub fn finish_send(&mut self, id: SendId) -> Option<(Payload, Result<(), Fault>)> {
        let SendStage::Ended(result) = &self.core.sends[id.0].stage else { return None };
        let result = result.clone();
        Some((self.core.sends.remove(id.0).payload, result))
    }

    /// Notes that the program can do nothing until this send ends. Until then the engine absorbs
    /// large messages, in case their senders are stuck in the same way.
    pub fn mark_stuck(&mut self, id: SendId) {
        let send = &mut self.core.sends[id.0];
        if !send.is_stuck && !send.has_ended() {
            send.is_stuck = true;
            self.core.stuck_sends += 1;
            self.pump();
        }
    }

    /// Why a send has not ended.
    pub fn obstacle(&self, id: SendId) -> Obstacle {
        let Core { sends, peers, budget, messages, .. } = &self.core;
        let send = &sends[id.0];
        match send.stage {
            SendStage::Announced { .. } | SendStage::Withdrawing => {
                let unabsorbed = budget.wanted.first().or(budget.large.first());
                Obstacle::Match(unabsorbed.map(|(_, message)| messages[message.0].arrived))
            }
            _ if peers.get(send.to.peer).is_some_and(|peer| peer.link == Link::Dialling) => {
                Obstacle::Connection
            }
            _ => Obstacle::Room,
        }
    }
}

impl Core {
    /// The send must be in none of its peer's lists.
    pub(crate) fn end_send(&mut self, id: SendId, result: Result<(), Fault>) {
        let send = &mut self.sends[id.0];
        self.stuck_sends -= usize::from(send.is_stuck);
        let waker = send.waker.take();
        if send.is_abandoned {
            self.sends.remove(id.0);
            let failure = result.err().filter(|fault| !fault.is_deliberate());
            self.undelivered = self.undelivered.take().or(failure);
        } else {
            send.stage = SendStage::Ended(result);
        }
        self.note_end(waker);
    }
}
