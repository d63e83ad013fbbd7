//! Flow control: one budget bounds the payloads that wait for a receive.
//!
//! Every byte of the budget is free, granted to a peer as credit, or charged to a stored message. A
//! peer spends credit to send a payload unasked. With none, it sends only the envelope, and the
//! payload is absorbed when there is room, or fetched when it is matched.

use std::collections::{BTreeSet, VecDeque};

use crate::engine::Core;
use crate::peer::Link;
use crate::storage::footprint;
use crate::wire::{Control, Terms};
use crate::{MessageId, PeerId};

/// Covers the engine's own records of one stored message.
const OVERHEAD: usize = 512;
const LARGEST_WINDOW: usize = 4 << 20;

/// What a payload of this length takes from the budget. Both ends must agree on it.
#[inline]
pub(crate) fn cost(len: usize) -> usize {
    footprint(len) + OVERHEAD
}

/// The sender's view of its credit.
#[derive(Debug)]
pub(crate) struct Allowance {
    pub(crate) credit: usize,
    /// While the credit is below this, the receiver is sure to write about it.
    pub(crate) low_water: usize,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { credit: 0, low_water: usize::MAX }
    }
}

/// The receiver's view of one peer's credit.
#[derive(Debug, Default)]
pub(crate) struct Window {
    pub(crate) credit: usize,
    /// What the peer was last told. Zero while it waits in [`Budget::hungry`].
    low_water: usize,
}

impl Window {
    /// Spends credit, unless that would call for a frame to the peer.
    #[inline]
    pub(crate) fn spend_quietly(&mut self, cost: usize) -> bool {
        let is_enough = self.credit >= self.low_water + cost && self.low_water > 0;
        self.credit -= if is_enough { cost } else { 0 };
        is_enough
    }
}

/// Where an engine's budget is. The three parts add up to the whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BudgetUse {
    /// Not spoken for.
    pub free: usize,
    /// Peers' credit, including what they spent on frames still on their way.
    pub granted: usize,
    /// Charged to stored messages.
    pub stored: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Budget {
    pub(crate) free: usize,
    /// Peers that were told that there is no more credit for now.
    hungry: VecDeque<PeerId>,
    /// Offered messages to absorb as soon as they fit, by length.
    pub(crate) wanted: BTreeSet<(usize, MessageId)>,
    /// Offered messages to absorb only while this rank is itself stuck in a send, by length.
    pub(crate) large: BTreeSet<(usize, MessageId)>,
}

impl Budget {
    pub(crate) fn new(total: usize) -> Self {
        Self { free: total, ..Self::default() }
    }

    pub(crate) fn list(&mut self, id: MessageId, len: usize, terms: Terms) {
        match terms {
            Terms::Starved => self.wanted.insert((len, id)),
            Terms::Large => self.large.insert((len, id)),
            Terms::Eager | Terms::Synchronous => false,
        };
    }

    pub(crate) fn forget(&mut self, id: PeerId) {
        self.hungry.retain(|&hungry| hungry != id);
    }

    pub(crate) fn unlist(&mut self, id: MessageId, len: usize) {
        self.wanted.remove(&(len, id));
        self.large.remove(&(len, id));
    }
}

impl Core {
    /// Takes the price of an unasked payload from its sender's credit. `None` if it had too little.
    #[inline]
    pub(crate) fn charge(&mut self, source: PeerId, len: usize) -> Option<usize> {
        let window = &mut self.peers.get_mut(source)?.window;
        let cost = cost(len);
        window.credit = window.credit.checked_sub(cost)?;
        if window.credit < window.low_water {
            self.top_up(source);
        }
        Some(cost)
    }

    /// Accounts for an unasked payload that is never stored. Says whether its sender had the credit.
    #[inline(always)]
    pub(crate) fn pass_through(&mut self, source: PeerId, len: usize) -> bool {
        let Some(peer) = self.peers.get_mut(source) else { return false };
        let Some(credit) = peer.window.credit.checked_sub(cost(len)) else { return false };
        peer.window.credit = credit;
        peer.counters.received(len);
        self.budget.free += cost(len);
        if credit < peer.window.low_water {
            self.top_up(source);
        }
        true
    }

    #[inline]
    pub(crate) fn refund(&mut self, charge: usize) {
        self.budget.free += charge;
    }

    /// Refills a peer's credit, or tells it that it must do without.
    #[cold]
    pub(crate) fn top_up(&mut self, id: PeerId) {
        if !self.try_top_up(id) {
            self.peers.entry(id).window.low_water = 0;
            self.budget.hungry.push_back(id);
            self.tell(id, Control::Credit { amount: 0, low_water: 0 });
        }
    }

    fn try_top_up(&mut self, id: PeerId) -> bool {
        // Idle peers' credit should leave most of the budget for messages that do come.
        let peers = self.config.expected_peers.max(self.links).max(1);
        let size = (self.config.budget / 4 / peers).min(LARGEST_WINDOW);
        let peer = self.peers.entry(id);
        if !matches!(peer.link, Link::Open(_)) {
            return true;
        }
        let amount = size.saturating_sub(peer.window.credit);
        let Some(free) = self.budget.free.checked_sub(amount) else { return false };
        self.budget.free = free;
        peer.window = Window { credit: peer.window.credit + amount, low_water: size / 2 };
        self.tell(id, Control::Credit { amount, low_water: size / 2 });
        true
    }

    /// Whether anything waits for room in the budget.
    #[inline]
    pub(crate) fn budget_is_contended(&self) -> bool {
        let Budget { hungry, wanted, large, .. } = &self.budget;
        !hungry.is_empty() || !wanted.is_empty() || self.stuck_sends > 0 && !large.is_empty()
    }

    /// Puts free room to use: first for senders that are waiting, then as credit.
    pub(crate) fn share_budget(&mut self) {
        while let Some(&(len, id)) = self.next_to_absorb() {
            self.budget.unlist(id, len);
            self.absorb(id);
        }
        while let Some(&id) = self.budget.hungry.front()
            && self.try_top_up(id)
        {
            self.budget.hungry.pop_front();
        }
    }

    fn next_to_absorb(&self) -> Option<&(usize, MessageId)> {
        let large = self.budget.large.first().filter(|_| self.stuck_sends > 0);
        let mut smallest = self.budget.wanted.first().into_iter().chain(large);
        smallest.find(|(len, _)| cost(*len) <= self.budget.free)
    }

    pub(crate) fn budget_use(&self) -> BudgetUse {
        BudgetUse {
            free: self.budget.free,
            granted: self.peers.iter().map(|(_, peer)| peer.window.credit).sum(),
            stored: self.messages.iter().map(|(_, message)| message.charge).sum(),
        }
    }
}
