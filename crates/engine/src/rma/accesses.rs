//! The record of each access, from its start until it is finished.

use pinwire_memory::{Payload, RegionId};
use slab::Slab;

use crate::fault::Fault;
use crate::notices::{Notices, Op};
use crate::tables::Trim;
use crate::transport::{AccessId, PeerId, Verb, WindowKey};

/// Where an access goes.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// This rank's own part of the window, which it has not released.
    pub window: RegionId,
    /// Whose part to reach.
    pub owner: PeerId,
    /// How.
    pub path: Path,
    /// The first byte. The caller has checked that the access lies inside.
    pub offset: usize,
}

/// How a peer's part of a window is reached.
#[derive(Clone, Copy, Debug)]
pub enum Path {
    /// By the NIC, on the link to this peer: the owner, or this rank for its loopback.
    Nic(PeerId, WindowKey),
    /// By frames, which give the owner's name for its part.
    Frames(RegionId),
}

#[derive(Debug)]
pub(super) struct RmaOp {
    pub(super) owner: PeerId,
    pub(super) offset: usize,
    pub(super) verb: Verb,
    /// Empty while a NIC has it.
    pub(super) data: Payload,
    /// How many of its bytes frames have carried.
    pub(super) carried: usize,
    window: RegionId,
    result: Option<Result<u64, Box<Fault>>>,
    is_loan: bool,
    /// Nobody will finish it, so it is removed when it ends.
    is_abandoned: bool,
    /// Its window was released before it ended, and stays open for it.
    holds_window: bool,
}

#[derive(Debug, Default)]
pub(super) struct Accesses(Slab<RmaOp>);

impl Accesses {
    /// Adds an access whose data is yet to be given to it.
    #[inline(always)]
    pub(super) fn start(&mut self, site: &Site, verb: Verb, is_loan: bool) -> AccessId {
        let Site { owner, offset, window, .. } = *site;
        let (data, carried, result, is_abandoned, holds_window) = Default::default();
        AccessId(self.0.insert(RmaOp {
            owner,
            offset,
            verb,
            data,
            carried,
            window,
            result,
            is_loan,
            is_abandoned,
            holds_window,
        }))
    }

    #[inline]
    pub(super) fn get(&self, id: AccessId) -> &RmaOp {
        &self.0[id.0]
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: AccessId) -> &mut RmaOp {
        &mut self.0[id.0]
    }

    #[inline]
    pub(super) fn result(&self, id: AccessId) -> Option<Result<(), &Fault>> {
        Some(self.0[id.0].result.as_ref()?.as_ref().map(drop).map_err(|fault| &**fault))
    }

    /// Returns the window that it was holding open.
    #[inline(always)]
    pub(super) fn end(
        &mut self,
        id: AccessId,
        result: Result<u64, Box<Fault>>,
        notices: &mut Notices,
    ) -> Option<RegionId> {
        let access = &mut self.0[id.0];
        let held = access.holds_window.then_some(access.window);
        access.result = Some(result);
        if access.is_abandoned {
            notices.dispose(self.0.remove(id.0).data);
        }
        notices.end(Op::Access(id));
        held
    }

    #[inline(always)]
    pub(super) fn finish(&mut self, id: AccessId) -> Option<(Payload, Result<u64, Box<Fault>>)> {
        let result = self.0[id.0].result.take()?;
        Some((self.0.remove(id.0).data, result))
    }

    /// Says whether it was done, which it cannot be while the access has a loan.
    pub(super) fn abandon(&mut self, id: AccessId, notices: &mut Notices) -> bool {
        if let Some((data, _)) = self.finish(id) {
            notices.dispose(data);
            return true;
        }
        let access = &mut self.0[id.0];
        access.is_abandoned = !access.is_loan;
        notices.wake(Op::Access(id));
        access.is_abandoned
    }

    /// Has each unfinished access through `window` hold it open, and counts them.
    pub(super) fn hold_open(&mut self, window: RegionId) -> usize {
        let all = self.0.iter_mut().map(|(_, access)| access);
        let unfinished = all.filter(|access| access.result.is_none() && access.window == window);
        unfinished.fold(0, |count, access| {
            access.holds_window = true;
            count + 1
        })
    }

    pub(super) fn trim(&mut self) {
        self.0.trim();
    }
}
