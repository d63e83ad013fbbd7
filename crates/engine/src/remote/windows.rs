//! Keeps this rank's part of each window open until no rank can still touch it.
//!
//! A NIC answers a void key by breaking the link, so a key must outlast every access. Each rank
//! therefore tells the others when its handle and its last access are gone.

use std::mem;

use pinwire_memory::{RegionId, Words};
use rustc_hash::FxHashSet;

use super::Pinned;
use super::serve::Duty;
use crate::engine::Core;
use crate::transport::Transport;
use crate::{Context, Engine, PeerId};

#[derive(Debug)]
pub(super) struct Window {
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

impl<T: Transport> Engine<T> {
    /// Lets `others` reach `words`, and keeps `pins` for as long.
    pub fn open_window(
        &mut self,
        words: Words,
        others: Vec<(PeerId, RegionId)>,
        pins: Vec<Pinned>,
    ) {
        let peers = others.iter().map(|&(peer, _)| peer);
        let users = peers.filter(|&peer| self.departure(peer).is_none()).collect();
        let window = Window { words, others, users, holds: 1, is_served: false, _pins: pins };
        self.core.remote.windows.insert(window.words.region().id(), window);
    }

    /// Says that frames may come for a window, which the helper thread then awaits as it does an
    /// unfinished request.
    pub fn serve_window(&mut self, window: RegionId) {
        if let Some(window) = self.core.remote.windows.get_mut(&window) {
            self.core.unfinished += usize::from(!mem::replace(&mut window.is_served, true));
        }
    }

    /// Says, once, that this rank will start no more accesses to any part of the window.
    pub fn release_window(&mut self, window: RegionId) {
        let unfinished = self.core.remote.leave_to_accesses(window);
        if let Some(window) = self.core.remote.windows.get_mut(&window) {
            window.holds += unfinished;
        }
        self.core.let_go_of_window(window);
        self.pump();
    }

    /// A rank for whose sake the window is still open. It is this one while it has accesses.
    pub fn window_user(&self, window: RegionId) -> Option<PeerId> {
        let window = self.core.remote.windows.get(&window)?;
        Some(window.users.iter().min().copied().unwrap_or(self.core.config.me))
    }

    /// Whether a shrink has revoked this group, and with it the group's windows.
    pub fn are_windows_revoked(&self, group: Context) -> bool {
        self.core.shrinks.contains(group)
    }
}

impl Core {
    /// The window, if `peer` may use it and it has these bytes.
    pub(super) fn window_for(
        &self,
        peer: PeerId,
        id: RegionId,
        offset: usize,
        len: usize,
    ) -> Option<&Words> {
        let window = self.remote.windows.get(&id)?;
        (window.users.contains(&peer) && window.words.holds(offset, len)).then_some(&window.words)
    }

    pub(super) fn let_go_of_window(&mut self, id: RegionId) {
        let Some(window) = self.remote.windows.get_mut(&id) else { return };
        window.holds -= 1;
        if window.holds == 0 {
            for (peer, theirs) in mem::take(&mut window.others) {
                self.assign(peer, Duty::Release(theirs, Some(id)));
            }
            self.take_release(self.config.me, id);
        }
    }

    /// Says whether the window was open for `peer`.
    pub(super) fn take_release(&mut self, peer: PeerId, id: RegionId) -> bool {
        let Some(window) = self.remote.windows.get_mut(&id) else { return false };
        let was_user = window.users.remove(&peer);
        if window.holds == 0 && window.users.is_empty() {
            window.words.retire();
            self.unfinished -= usize::from(window.is_served);
            self.notices.has_news = true;
            self.remote.windows.remove(&id);
        }
        was_user
    }
}
