//! What every part of the protocol stands on, and the one test of whether an operation may go on.

use crate::envelope::{Context, Revocation, Tag};
use crate::fault::Fault;
use crate::groups::Groups;
use crate::links::Links;
use crate::notices::Notices;
use crate::transport::PeerId;

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) links: Links,
    pub(crate) groups: Groups,
    pub(crate) notices: Notices,
}

/// Why an operation is not eligible.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Bar {
    Revoked(Revocation),
    Shrinking,
    /// This engine has said goodbye.
    Leaving,
    Gone(PeerId),
}

impl Shared {
    pub(crate) fn new(me: PeerId) -> Self {
        Self { links: Links::new(me), groups: Groups::default(), notices: Notices::default() }
    }

    /// What bars an operation in `context` that needs `peer`. Only a receive or a message that waits
    /// for one gives its tag, since a failed collective may still have to send.
    #[inline(always)]
    pub(crate) fn bar(
        &self,
        context: Option<Context>,
        tag: Option<Tag>,
        peer: Option<PeerId>,
    ) -> Option<Bar> {
        if let Some(context) = context {
            if let Some(revocation) = self.groups.revocation(context, tag) {
                return Some(Bar::Revoked(revocation));
            }
            if self.groups.is_shrinking(context) {
                return Some(Bar::Shrinking);
            }
        }
        if self.links.is_leaving() {
            return Some(Bar::Leaving);
        }
        peer.filter(|&peer| self.links.is_gone(peer)).map(Bar::Gone)
    }

    /// Fails if there is a [bar](Shared::bar), and otherwise dials the peer on its first use.
    #[inline(always)]
    pub(crate) fn admit(
        &mut self,
        context: Option<Context>,
        tag: Option<Tag>,
        peer: Option<PeerId>,
    ) -> Result<(), Fault> {
        if let Some(bar) = self.bar(context, tag, peer) {
            return Err(self.fault(bar));
        }
        if let Some(peer) = peer.filter(|&peer| self.links.begin_to_use(peer)) {
            self.notices.dial(peer);
        }
        Ok(())
    }

    /// As [`Shared::admit`], outside any group.
    #[inline]
    pub(crate) fn reach(&mut self, peer: PeerId) -> Result<(), Fault> {
        self.admit(None, None, Some(peer))
    }

    #[cold]
    fn fault(&self, bar: Bar) -> Fault {
        match bar {
            Bar::Revoked(revocation) => Fault::Revoked(revocation),
            Bar::Shrinking => Fault::Shrinking,
            Bar::Leaving => Fault::Closed,
            Bar::Gone(peer) => self.links.loss(peer),
        }
    }
}
