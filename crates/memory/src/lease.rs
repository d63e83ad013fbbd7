//! Spans that a same-host peer handed over, and that go home when dropped.

use std::fmt::Debug;
use std::sync::Arc;

use crate::region::Region;
use crate::span::{Keeper, Span};

/// The way home for a peer's memory.
pub trait Lender: Debug + Send + Sync {
    /// Called once, on any thread, when the last piece of the span with this token is dropped.
    fn take_back(&self, token: u64);
}

/// The right to part of a peer's region.
#[derive(Debug)]
pub struct Lease {
    region: Arc<Region>,
    /// Absent once the span has gone home by other means.
    lender: Option<Arc<dyn Lender>>,
    token: u64,
}

impl Drop for Lease {
    fn drop(&mut self) {
        match self.lender.take() {
            // The parent still holds the bytes, and even the lender's destructor would give them up.
            Some(lender) if self.region.is_inherited() => std::mem::forget(lender),
            Some(lender) => lender.take_back(self.token),
            None => {}
        }
    }
}

impl Span {
    /// Adopts part of a peer's region, or returns `None` if it lies outside the region.
    ///
    /// # Safety
    ///
    /// The peer has given these bytes up until `lender` takes `token` back.
    pub unsafe fn leased(
        region: Arc<Region>,
        offset: usize,
        len: usize,
        lender: Arc<dyn Lender>,
        token: u64,
    ) -> Option<Self> {
        if offset.checked_add(len)? > region.size() {
            return None;
        }
        // SAFETY: the bytes are mapped while the lease lives, and the caller vouches for the rest.
        unsafe {
            let start = region.base().add(offset);
            let lease = Lease { region, lender: Some(lender), token };
            Some(Self::from_parts(start, len, Keeper::Lease(lease)))
        }
    }

    /// The token and the offset in its region, if this span alone holds a lease from `lender`.
    pub fn lease_from<L: Lender>(&self, lender: &Arc<L>) -> Option<(u64, usize)> {
        let Keeper::Lease(lease) = &self.keeper else { return None };
        let offset = self.as_ptr().addr() - lease.region.base().addr().get();
        std::ptr::addr_eq(Arc::as_ptr(lease.lender.as_ref()?), Arc::as_ptr(lender))
            .then_some((lease.token, offset))
    }

    /// Drops a leased span without telling its lender, because it was given home as a message.
    pub fn surrender(mut self) {
        if let Keeper::Lease(lease) = &mut self.keeper {
            lease.lender = None;
        }
    }
}
