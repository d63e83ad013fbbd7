//! Gives up a conversation among several ranks, so that none of them waits for one that has failed.
//!
//! A rank that revokes tells every member that it has, or later gets, a link to. Whoever waits for
//! it has such a link, fails, and revokes in turn.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::engine::Core;
use crate::guest::Tenure;
use crate::message::Holder;
use crate::transport::Transport;
use crate::wire::Control;
use crate::{Context, Engine, Fault, MessageId, PeerId, Tag};

/// Past this many contexts, a peer's revocations count only in groups that are open.
const MAX_HEARD: usize = 1 << 16;

/// Processes of different jobs share no ids, so between them a culprit is one of these.
const SENDER: PeerId = PeerId(u32::MAX);
const RECEIVER: PeerId = PeerId(u32::MAX - 1);

/// Says that a context's messages are unwanted from one tag on, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revocation {
    /// Whose tags count up, and wrap.
    pub context: Context,
    /// The first tag that is revoked.
    pub first: Tag,
    /// The rank at fault.
    pub culprit: PeerId,
    /// What it did. The engine carries this unread.
    pub reason: u32,
}

impl Revocation {
    fn covers(&self, tag: Tag) -> bool {
        tag.0.wrapping_sub(self.first.0).cast_signed() >= 0
    }
}

#[derive(Debug, Default)]
pub(crate) struct Revocations {
    /// Each with whoever brought it.
    known: FxHashMap<Context, (Revocation, PeerId)>,
    /// What this engine tells, and to whom.
    told: FxHashMap<Context, (Revocation, Arc<[PeerId]>)>,
}

impl Revocations {
    /// Forgets those of every group that had this guest.
    pub(crate) fn forget(&mut self, guest: PeerId) {
        for (context, _) in self.told.extract_if(|_, (_, members)| members.contains(&guest)) {
            self.known.remove(&context);
        }
        self.known.retain(|_, (_, source)| *source != guest);
    }

    pub(crate) fn culprits(&self) -> impl Iterator<Item = PeerId> {
        self.known.values().map(|(revocation, _)| revocation.culprit)
    }

    #[inline]
    pub(crate) fn covering(&self, context: Context, tag: Option<Tag>) -> Option<Revocation> {
        let (known, _) = self.known.get(&context)?;
        tag.is_some_and(|tag| known.covers(tag)).then_some(*known)
    }
}

impl<T: Transport> Engine<T> {
    /// Fails the receives and discards the messages that `revocation` covers, now and later, here
    /// and at `members`. Returns the revocation in force, which may be an earlier one.
    pub fn revoke(&mut self, revocation: Revocation, members: &Arc<[PeerId]>) -> Revocation {
        let core = &mut self.core;
        // A collective can outlive its group, and must not bring a forgotten guest back.
        if members.iter().any(|&id| core.has_let_go_of(id) && core.peers.get(id).is_none()) {
            return revocation;
        }
        let in_force = core.heed(core.config.me, revocation);
        let before = core.revocations.told.insert(in_force.context, (in_force, members.clone()));
        if before.is_none_or(|(before, _)| before != in_force) {
            for &member in members.iter() {
                core.tell_revocation(member, in_force);
            }
        }
        self.pump();
        in_force
    }
}

impl Core {
    pub(crate) fn take_revocation(&mut self, source: PeerId, mut revocation: Revocation) {
        revocation.culprit = match revocation.culprit {
            SENDER => source,
            RECEIVER => self.config.me,
            culprit => culprit,
        };
        let is_open = self.rosters.members(Context(revocation.context.0 & !1)).is_some();
        if is_open || self.revocations.known.len() < MAX_HEARD {
            self.heed(source, revocation);
        }
    }

    pub(crate) fn tell_revocations(&mut self, peer: PeerId) {
        let told = self.revocations.told.values().filter(|(_, members)| members.contains(&peer));
        for revocation in told.map(|(revocation, _)| *revocation).collect::<Vec<_>>() {
            self.tell_revocation(peer, revocation);
        }
    }

    fn tell_revocation(&mut self, to: PeerId, mut revocation: Revocation) {
        if self.peers.get(to).is_some_and(|peer| peer.tenure != Tenure::Member) {
            revocation.culprit = if revocation.culprit == to { RECEIVER } else { SENDER };
        }
        self.tell(to, Control::Revoke(revocation));
    }

    fn heed(&mut self, source: PeerId, revocation: Revocation) -> Revocation {
        if let Some(earlier) = self.revocations.covering(revocation.context, Some(revocation.first))
        {
            return earlier;
        }
        self.revocations.known.insert(revocation.context, (revocation, source));
        for (filter, receive) in self.posted.in_order() {
            if let Some(revocation) = self.revocations.covering(filter.context, filter.tag) {
                self.end_receive(receive, Err(Fault::Revoked(revocation)), None);
            }
        }
        let unwanted = self.messages.iter().filter(|(_, message)| {
            let envelope = &message.arrived.envelope;
            message.holder == Holder::Queue
                && envelope.context == revocation.context
                && revocation.covers(envelope.tag)
        });
        for message in unwanted.map(|(id, _)| MessageId(id)).collect::<Vec<_>>() {
            self.discard(message);
        }
        revocation
    }
}
