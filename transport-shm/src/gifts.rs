//! Hand-over: what we have lent, and the way home for what we were lent.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::{Arc, Weak};

use crossbeam_queue::SegQueue;
use pinwire_engine::transport::PeerId;
use pinwire_memory::{Lender, Span};
use slab::Slab;

use crate::socket::Speaker;
use crate::waker::Waker;

/// Which bytes change hands, and the lender's name for the loan.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Deed {
    pub(crate) token: u64,
    /// Unused on the way home.
    pub(crate) region: u64,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

/// Keeps what is lent to all peers under a limit. A gift keeps its whole block from reuse, however
/// short it is, so each block with a loan counts in full.
#[derive(Debug)]
pub(crate) struct Lending {
    limit: usize,
    /// The total size of `blocks`.
    held: usize,
    /// By address, with how much of each is lent.
    blocks: BTreeMap<usize, usize>,
}

impl Lending {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, held: 0, blocks: BTreeMap::new() }
    }

    /// For a piece of a buffer, the other pieces that are still at home do not count yet, so that a
    /// collective can pass a buffer of any size around a part at a time.
    pub(crate) fn has_room_for(&self, gift: &Span) -> bool {
        gift.block().is_some_and(|block| {
            let lent = self.blocks.get(&block.start);
            let held = lent.map_or(self.held, |lent| self.held - block.len() + lent);
            held + Self::share(gift) <= self.limit
        })
    }

    fn add(&mut self, gift: &Span) {
        let Some(block) = gift.block() else { return };
        *self.blocks.entry(block.start).or_insert_with(|| {
            self.held += block.len();
            0
        }) += Self::share(gift);
    }

    fn remove(&mut self, gift: &Span) {
        let Some(block) = gift.block() else { return };
        if let Entry::Occupied(mut lent) = self.blocks.entry(block.start) {
            *lent.get_mut() -= Self::share(gift);
            if *lent.get() == 0 {
                lent.remove();
                self.held -= block.len();
            }
        }
    }

    /// Even an empty piece holds its block.
    fn share(gift: &Span) -> usize {
        gift.capacity().max(1)
    }
}

/// The spans that one peer holds. They must not be touched or dropped until it lets go.
#[derive(Debug, Default)]
pub(crate) struct Loans(Slab<Span>);

impl Loans {
    /// Returns the token.
    pub(crate) fn lend(&mut self, span: Span, lending: &mut Lending) -> u64 {
        lending.add(&span);
        self.0.insert(span) as u64
    }

    pub(crate) fn release(&mut self, token: u64, lending: &mut Lending) -> Option<Span> {
        self.0.try_remove(token.try_into().ok()?).inspect(|span| lending.remove(span))
    }

    pub(crate) fn release_all(self, lending: &mut Lending) {
        self.0.into_iter().for_each(|(_, span)| lending.remove(&span));
    }

    /// Ends a loan of which `deed` names a part, and returns that part.
    pub(crate) fn come_home(&mut self, deed: Deed, lending: &mut Lending) -> Option<Span> {
        let lent = self.0.get(deed.token.try_into().ok()?)?;
        let skipped = deed.offset.checked_sub(lent.place()?.offset)?;
        if skipped.checked_add(deed.len)? > lent.len() {
            return None;
        }
        let mut span = self.release(deed.token, lending)?;
        if skipped > 0 {
            span = span.split_off(skipped);
        }
        span.set_len(deed.len);
        Some(span)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Shared by a link and every lease taken from it, so that the peer hears the socket end only when
/// all of them are gone.
#[derive(Debug)]
pub(crate) struct Tenancy {
    pub(crate) speaker: Speaker,
    peer: PeerId,
    dropped: Weak<Dropped>,
}

impl Lender for Tenancy {
    fn take_back(&self, token: u64) {
        if let Some(dropped) = self.dropped.upgrade() {
            dropped.leases.push((self.peer, token));
            dropped.waker.nudge();
        }
    }
}

/// The peers that have left while we hold gifts of theirs. Each costs a descriptor and all of any
/// region that such a gift lies in, for as long as the program keeps the gift.
#[derive(Debug, Default)]
pub(crate) struct Departed(Vec<Weak<Tenancy>>);

impl Departed {
    const LIMIT: usize = 8;

    pub(crate) fn add(&mut self, tenancy: Weak<Tenancy>) {
        self.forget_released();
        self.0.push(tenancy);
    }

    /// Whether gifts should be copied as they arrive, since one that is in use cannot be moved.
    pub(crate) fn are_too_many(&mut self) -> bool {
        self.forget_released();
        self.0.len() >= Self::LIMIT
    }

    fn forget_released(&mut self) {
        self.0.retain(|tenancy| tenancy.strong_count() > 0);
    }
}

/// Where any thread leaves the leases that it drops.
#[derive(Debug)]
struct Dropped {
    leases: SegQueue<(PeerId, u64)>,
    waker: Arc<Waker>,
}

/// Dropped leases whose lenders have yet to be told.
#[derive(Debug)]
pub(crate) struct Releases {
    dropped: Arc<Dropped>,
    /// Those that found no room in their ring.
    waiting: BTreeMap<PeerId, Vec<u64>>,
}

impl Releases {
    pub(crate) fn new(waker: Arc<Waker>) -> Self {
        let dropped = Arc::new(Dropped { leases: SegQueue::new(), waker });
        Self { dropped, waiting: BTreeMap::new() }
    }

    pub(crate) fn tenancy(&self, peer: PeerId, speaker: Speaker) -> Arc<Tenancy> {
        Arc::new(Tenancy { speaker, peer, dropped: Arc::downgrade(&self.dropped) })
    }

    /// Whether some have not been offered to [`Releases::send`] even once.
    #[inline]
    pub(crate) fn has_new(&self) -> bool {
        !self.dropped.leases.is_empty()
    }

    #[inline]
    pub(crate) fn is_pending(&self) -> bool {
        self.has_new() || !self.waiting.is_empty()
    }

    /// Keeps those that `send` refuses. Says whether it took any.
    pub(crate) fn send(&mut self, mut send: impl FnMut(PeerId, u64) -> bool) -> bool {
        let mut sent_any = false;
        self.waiting.retain(|&peer, tokens| {
            while tokens.pop_if(|token| send(peer, *token)).is_some() {
                sent_any = true;
            }
            !tokens.is_empty()
        });
        while let Some((peer, token)) = self.dropped.leases.pop() {
            if send(peer, token) {
                sent_any = true;
            } else {
                self.waiting.entry(peer).or_default().push(token);
            }
        }
        sent_any
    }
}
