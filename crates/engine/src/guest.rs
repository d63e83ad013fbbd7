//! Peers from outside the job, which come and go for as long as the process runs.
//!
//! A guest is dismissed when the last group that has it closes. Its link then ends as all do when an
//! engine leaves, and nothing is kept of it but its empty place in the tables.

use crate::engine::Core;
use crate::message::Holder;
use crate::peer::Link;
use crate::transport::Transport;
use crate::{Engine, MessageId, PeerId};

/// How long a peer's link is meant to last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Tenure {
    #[default]
    Member,
    Guest,
    Dismissed,
}

impl<T: Transport> Engine<T> {
    /// Has a peer's link, which is attached, last only while some open group has the peer.
    pub fn admit_guest(&mut self, id: PeerId) {
        self.core.peers.entry(id).tenure = Tenure::Guest;
        self.core.first_guest = self.core.first_guest.min(id);
    }

    /// Takes a peer off the list of those with output, and forgets a guest that is done with.
    pub(crate) fn unlist(&mut self, id: PeerId) {
        let peer = self.core.peers.entry(id);
        peer.is_listed = false;
        if peer.tenure == Tenure::Dismissed && peer.link == Link::Closed {
            self.core.peers.remove(id);
            self.core.budget.forget(id);
            self.core.revocations.forget(id);
            self.transport.forget(id);
        }
    }
}

impl Core {
    /// Acts on the closing of a group.
    pub(crate) fn dismiss_guests(&mut self, members: &[PeerId]) {
        for &id in members {
            let is_guest = self.peers.get(id).is_some_and(|peer| peer.tenure == Tenure::Guest);
            if !is_guest || self.rosters.has_member(id) {
                continue;
            }
            self.peers.entry(id).tenure = Tenure::Dismissed;
            let unwanted = self.messages.iter().filter(|(_, message)| {
                message.holder == Holder::Queue && message.arrived.source == id
            });
            for message in unwanted.map(|(id, _)| MessageId(id)).collect::<Vec<_>>() {
                self.discard(message);
            }
            self.list_output(id);
        }
    }

    /// Whether a peer is a guest that has been dismissed, and perhaps forgotten.
    #[inline]
    pub(crate) fn has_let_go_of(&self, id: PeerId) -> bool {
        id >= self.first_guest && self.peers.get(id).is_none_or(|peer| peer.tenure != Tenure::Guest)
    }

    /// Whether this engine is saying goodbye to a peer.
    #[inline]
    pub(crate) fn is_leaving_peer(&self, id: PeerId) -> bool {
        self.is_leaving
            || id >= self.first_guest
                && self.peers.get(id).is_some_and(|peer| peer.tenure == Tenure::Dismissed)
    }
}
