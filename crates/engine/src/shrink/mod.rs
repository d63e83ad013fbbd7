//! Revokes a group, and carries the agreement on who survives it.
//!
//! The agreement runs on control frames, inside the engine. So it needs no credit, a member passes
//! a revocation on before its program has noticed, and it still answers after its program has moved on.

mod agreement;
mod word;

use std::mem;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::agreement::{Agreement, Standing};
pub use self::agreement::{Plan, Verdict};
pub use self::word::Word;
use crate::engine::Core;
use crate::message::Holder;
use crate::peer::Peer;
use crate::transport::Transport;
use crate::wire::Control;
use crate::{Context, Departure, Engine, Fault, MessageId, PeerId};

/// A peer that says more than this about groups that are not open here makes no sense.
const MAX_EARLY_WORDS: usize = 1 << 16;

/// The groups that are revoked.
#[derive(Debug, Default)]
pub(crate) struct Shrinks {
    groups: FxHashMap<Context, Shrink>,
    /// What each peer has said of groups that this engine is yet to open.
    early: FxHashMap<PeerId, Vec<(Context, Word)>>,
}

#[derive(Debug)]
struct Shrink {
    members: Arc<[PeerId]>,
    agreement: Agreement,
}

impl Shrinks {
    /// Covers the odd context of a group's collectives too.
    #[inline]
    pub(crate) fn contains(&self, context: Context) -> bool {
        !self.groups.is_empty() && self.search(context)
    }

    #[inline(never)]
    fn search(&self, context: Context) -> bool {
        self.groups.contains_key(&Context(context.0 & !1))
    }
}

impl<T: Transport> Engine<T> {
    /// Revokes an open group for all of its members, and enters their agreement with this many
    /// collectives complete. Returns `false` if this engine has entered before.
    pub fn start_shrink(&mut self, context: Context, completed: u64) -> bool {
        let shrink = self.core.revoke_group(context);
        let is_first = shrink.is_some_and(|shrink| shrink.agreement.enter(completed));
        self.core.advance_shrink(context);
        self.pump();
        is_first
    }

    /// How a group's agreement ended, if it has.
    pub fn verdict(&self, context: Context) -> Result<Option<&Verdict>, Fault> {
        let shrink = self.core.shrinks.groups.get(&context);
        match shrink.and_then(|shrink| shrink.agreement.verdict.as_ref()) {
            None if self.core.is_leaving => Err(Fault::Closed),
            verdict => Ok(verdict),
        }
    }

    /// Whether an agreement can go on only if [`Engine::peer_gone`] confirms some exits. That may
    /// never happen, so the owner should wait a while and then [`Engine::resign`].
    pub fn lacks_quorum(&self, context: Context) -> bool {
        self.core.shrinks.groups.get(&context).is_some_and(|shrink| shrink.agreement.lacks_quorum)
    }

    /// Ends this engine's part in a group's agreement, if one is under way.
    pub fn resign(&mut self, context: Context) {
        if let Some(shrink) = self.core.shrinks.groups.get_mut(&context) {
            shrink.agreement.resign();
            self.core.advance_shrink(context);
            self.pump();
        }
    }
}

impl Core {
    pub(crate) fn take_word(&mut self, source: PeerId, context: Context, word: Word) {
        let Some(members) = self.members_of(context) else {
            let early = self.shrinks.early.entry(source).or_default();
            early.push((context, word));
            if early.len() > MAX_EARLY_WORDS {
                self.condemn(source, "it keeps revoking groups that do not exist".into());
            }
            return;
        };
        if let Some(rank) = members.iter().position(|&member| member == source)
            && let Some(shrink) = self.revoke_group(context)
        {
            shrink.agreement.hear(rank, word);
            self.advance_shrink(context);
        }
    }

    /// Acts on what was said of a group before it was open.
    pub(crate) fn take_early_words(&mut self, context: Context) {
        let mut words = Vec::new();
        self.shrinks.early.retain(|&source, early| {
            let said = early.extract_if(.., |(about, _)| *about == context);
            words.extend(said.map(|(_, word)| (source, word)));
            !early.is_empty()
        });
        words.into_iter().for_each(|(source, word)| self.take_word(source, context, word));
    }

    /// Tells each agreement what is now known of a peer.
    pub(crate) fn reconsider(&mut self, id: PeerId) {
        self.shrinks.early.remove(&id);
        let (standing, mut concerned) = (self.standing(id), Vec::new());
        for (&context, shrink) in &mut self.shrinks.groups {
            if let Some(rank) = shrink.members.iter().position(|&member| member == id) {
                shrink.agreement.lose(rank, standing);
                concerned.push(context);
            }
        }
        concerned.into_iter().for_each(|context| self.advance_shrink(context));
    }

    pub(crate) fn advance_shrink(&mut self, context: Context) {
        let Some(Shrink { members, agreement }) = self.shrinks.groups.get_mut(&context) else {
            return;
        };
        agreement.advance();
        let (members, words) = (members.clone(), mem::take(&mut agreement.outbox));
        let deserters = agreement.deserters();
        // With nobody left to answer, only a send to this rank itself can still need refusing.
        if self.rosters.members(context).is_none()
            && agreement.others().is_empty()
            && !self.peers.get(self.config.me).is_some_and(Peer::has_sends)
        {
            self.shrinks.groups.remove(&context);
        }
        self.notices.has_news = true;
        for (rank, word) in words {
            // This dials if need be. A peer that cannot be reached is reported as departed.
            if let Ok(peer) = self.reach(members[rank]) {
                peer.control.push_back(Control::Shrink(context, word));
                self.list_output(members[rank]);
            }
        }
        for id in deserters.into_iter().map(|rank| members[rank]) {
            if self.peers.entry(id).departure.is_none() {
                self.cut_off(id, "it lost touch with most of its group during a shrink".into());
            }
        }
    }

    /// Fails a group's receives and refuses its messages, from now on.
    fn revoke_group(&mut self, context: Context) -> Option<&mut Shrink> {
        if !self.shrinks.groups.contains_key(&context) {
            let members = self.rosters.members(context)?.clone();
            let me = members.iter().position(|&id| id == self.config.me)?;
            let mut agreement = Agreement::new(me, members.len());
            for (rank, &id) in members.iter().enumerate() {
                agreement.lose(rank, self.standing(id));
            }
            self.shrinks.groups.insert(context, Shrink { members, agreement });
            // A rank that spins on a mapped window looks at nothing else.
            self.rosters.raise_doubt();
            for (filter, id) in self.posted.in_order() {
                if self.shrinks.contains(filter.context) {
                    self.end_receive(id, Err(Fault::Shrinking), None);
                }
            }
            let unwanted = self.messages.iter().filter(|(_, message)| {
                message.holder == Holder::Queue
                    && self.shrinks.contains(message.arrived.envelope.context)
            });
            for id in unwanted.map(|(id, _)| MessageId(id)).collect::<Vec<_>>() {
                self.discard(id);
            }
        }
        self.shrinks.groups.get_mut(&context)
    }

    fn members_of(&self, context: Context) -> Option<Arc<[PeerId]>> {
        let revoked = self.shrinks.groups.get(&context).map(|shrink| &shrink.members);
        revoked.or(self.rosters.members(context)).cloned()
    }

    fn standing(&self, id: PeerId) -> Standing {
        let Some(peer) = self.peers.get(id) else { return Standing::Present };
        match (&peer.departure, &peer.reported) {
            (None, _) => Standing::Present,
            (Some(Departure::Left), _) | (_, Some(Departure::Left | Departure::Exited)) => {
                Standing::Out
            }
            (_, Some(Departure::Failed(_))) => Standing::Unreachable,
            (_, None) => Standing::Unexplained,
        }
    }
}
