//! Hand-over: what we have lent, and the way home for what we were lent.

use std::collections::BTreeMap;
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

/// The spans that one peer holds. They must not be touched or dropped until it lets go.
#[derive(Debug, Default)]
pub(crate) struct Loans(Slab<Span>);

impl Loans {
    /// Returns the token.
    pub(crate) fn lend(&mut self, span: Span) -> u64 {
        self.0.insert(span) as u64
    }

    pub(crate) fn release(&mut self, token: u64) -> Option<Span> {
        self.0.try_remove(token.try_into().ok()?)
    }

    /// Ends a loan of which `deed` names a part. Returns that part, and the length that was lent.
    pub(crate) fn come_home(&mut self, deed: Deed) -> Option<(Span, usize)> {
        let lent = self.0.get(deed.token.try_into().ok()?)?;
        let (skipped, lent_len) = (deed.offset.checked_sub(lent.place()?.offset)?, lent.len());
        if skipped.checked_add(deed.len)? > lent_len {
            return None;
        }
        let mut span = self.release(deed.token)?;
        if skipped > 0 {
            span = span.split_off(skipped);
        }
        span.set_len(deed.len);
        Some((span, lent_len))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.iter().map(|(_, span)| span.len()).sum()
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
