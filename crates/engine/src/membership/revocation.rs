//! Gives up a conversation among several ranks, so that none of them waits for one that has failed.
//!
//! A rank that revokes tells every member that it has, or later gets, a link to. Whoever waits for
//! it has such a link, fails, and revokes in turn.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::envelope::Revocation;
use crate::links::Links;
use crate::transport::PeerId;
use crate::wire::Control;

/// Processes of different jobs share no ids, so between them a culprit is one of these.
const SENDER: PeerId = PeerId(u32::MAX);
const RECEIVER: PeerId = PeerId(u32::MAX - 1);

/// More culprits than this say nothing more about the first cause of a failure.
const MAX_CULPRITS: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Revocations {
    /// Those that some member is yet to be told of, each with its group's members.
    untold: Vec<(Revocation, Arc<[PeerId]>)>,
    culprits: BTreeSet<PeerId>,
}

impl Revocations {
    pub(crate) fn blame(&mut self, culprit: PeerId) {
        if self.culprits.len() < MAX_CULPRITS {
            self.culprits.insert(culprit);
        }
    }

    pub(crate) fn culprits(&self) -> impl Iterator<Item = PeerId> {
        self.culprits.iter().copied()
    }

    pub(crate) fn spread(&mut self, links: &mut Links, what: Revocation, members: &Arc<[PeerId]>) {
        members.iter().for_each(|&member| tell(links, member, what));
        if awaits_a_link(links, members) {
            self.untold.push((what, members.clone()));
        }
    }

    /// Follows the opening of a peer's link, or its departure.
    pub(crate) fn link_changed(&mut self, links: &mut Links, peer: PeerId) {
        self.untold.retain(|(revocation, members)| {
            if members.contains(&peer) {
                tell(links, peer, *revocation);
            }
            awaits_a_link(links, members)
        });
    }

    /// A peer's revocation, with its culprit in this engine's ids.
    pub(crate) fn heard(links: &Links, source: PeerId, revocation: Revocation) -> Revocation {
        let culprit = match revocation.culprit {
            SENDER => source,
            RECEIVER => links.me(),
            culprit => culprit,
        };
        Revocation { culprit, ..revocation }
    }
}

fn awaits_a_link(links: &Links, members: &[PeerId]) -> bool {
    members.iter().any(|&id| id != links.me() && !links.exists(id) && !links.is_gone(id))
}

fn tell(links: &mut Links, to: PeerId, mut revocation: Revocation) {
    if links.is_guest(to) {
        revocation.culprit = if revocation.culprit == to { RECEIVER } else { SENDER };
    }
    links.tell(to, Control::Revoke(revocation));
}
