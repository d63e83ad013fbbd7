//! Keeps this rank's part of each window open until no rank can still touch it.
//!
//! A NIC answers a void key by breaking the link, so a key must outlast every access. Each rank
//! therefore tells the others when its handle and its last access are gone.

use std::mem;

use pinwire_memory::{RegionId, Words};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::notices::Notices;
use crate::shared::Shared;
use crate::transport::{PeerId, Pinned};

#[derive(Debug)]
struct Window {
    words: Words,
    /// Every other rank, with its name for its own part.
    others: Vec<(PeerId, RegionId)>,
    /// Those that have neither released this part nor gone.
    users: FxHashSet<PeerId>,
    /// This rank's handle, and then the accesses that outlive it.
    holds: usize,
    is_served: bool,
    _pins: Vec<Pinned>,
}

#[derive(Debug, Default)]
pub(super) struct Windows(FxHashMap<RegionId, Window>);

impl Windows {
    pub(super) fn open(
        &mut self,
        shared: &Shared,
        (words, others, pins): (Words, Vec<(PeerId, RegionId)>, Vec<Pinned>),
    ) {
        let peers = others.iter().map(|&(peer, _)| peer);
        let users = peers.filter(|&peer| shared.links.departure(peer).is_none()).collect();
        let window = Window { words, others, users, holds: 1, is_served: false, _pins: pins };
        self.0.insert(window.words.region().id(), window);
    }

    pub(super) fn serve(&mut self, id: RegionId, notices: &mut Notices) {
        if self.0.get_mut(&id).is_some_and(|window| !mem::replace(&mut window.is_served, true)) {
            notices.begin_work();
        }
    }

    pub(super) fn all(&self) -> Vec<RegionId> {
        self.0.keys().copied().collect()
    }

    /// A rank for whose sake the window is still open. It is `me` while this one has accesses.
    pub(super) fn user(&self, id: RegionId, me: PeerId) -> Option<PeerId> {
        Some(self.0.get(&id)?.users.iter().min().copied().unwrap_or(me))
    }

    /// The window, if `peer` may use it and it has these bytes.
    pub(super) fn get(
        &self,
        peer: PeerId,
        id: RegionId,
        offset: usize,
        len: usize,
    ) -> Option<&Words> {
        let window = self.0.get(&id)?;
        (window.users.contains(&peer) && window.words.holds(offset, len)).then_some(&window.words)
    }

    pub(super) fn hold(&mut self, id: RegionId, holds: usize) {
        self.0.get_mut(&id).into_iter().for_each(|window| window.holds += holds);
    }

    /// Ends one hold. After the last, returns the other ranks and their parts, which are to be released.
    pub(super) fn let_go(
        &mut self,
        id: RegionId,
        notices: &mut Notices,
    ) -> Vec<(PeerId, RegionId)> {
        let Some(window) = self.0.get_mut(&id) else { return Vec::new() };
        window.holds -= 1;
        let others = if window.holds == 0 { mem::take(&mut window.others) } else { Vec::new() };
        self.close_if_unused(id, notices);
        others
    }

    /// Says whether the window was open for `peer`.
    pub(super) fn take_release(
        &mut self,
        peer: PeerId,
        id: RegionId,
        notices: &mut Notices,
    ) -> bool {
        let was_user = self.0.get_mut(&id).is_some_and(|window| window.users.remove(&peer));
        self.close_if_unused(id, notices);
        was_user
    }

    fn close_if_unused(&mut self, id: RegionId, notices: &mut Notices) {
        let is_unused = |window: &Window| window.holds == 0 && window.users.is_empty();
        if self.0.get(&id).is_some_and(is_unused)
            && let Some(window) = self.0.remove(&id)
        {
            window.words.retire();
            if window.is_served {
                notices.end_work();
            }
            notices.note_change();
        }
    }
}
