//! Which regions have been passed to whom.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use pinwire_engine::transport::PeerId;
use pinwire_memory::{Limit, Pool, Region, RegionId, Span};

use crate::socket::{Contents, Speaker};

/// Our regions, and the peers that have each.
#[derive(Debug, Default)]
pub(crate) struct Shown(BTreeMap<RegionId, (Arc<Region>, BTreeSet<PeerId>)>);

impl Shown {
    /// Passes `region` to `peer` unless it has it. Says whether it has it now.
    pub(crate) fn show(
        &mut self,
        region: &Arc<Region>,
        contents: Contents,
        peer: PeerId,
        speaker: &Speaker,
    ) -> bool {
        if region.descriptor().is_none() {
            return false;
        }
        let entry = self.0.entry(region.id());
        let (_, peers) = entry.or_insert_with(|| (region.clone(), BTreeSet::new()));
        peers.contains(&peer) || speaker.show(region, contents) && peers.insert(peer)
    }

    /// Lets go of each retired region once `tell` has succeeded for all the peers that have it.
    pub(crate) fn sweep(&mut self, mut tell: impl FnMut(PeerId, RegionId) -> bool) {
        self.0.retain(|&id, (region, peers)| {
            if !region.is_retired() {
                return true;
            }
            peers.retain(|&peer| !tell(peer, id));
            !peers.is_empty()
        });
    }

    pub(crate) fn forget(&mut self, peer: PeerId) {
        for (_, peers) in self.0.values_mut() {
            peers.remove(&peer);
        }
    }
}

/// One peer's regions.
#[derive(Debug, Default)]
pub(crate) struct Mapped(BTreeMap<RegionId, (Contents, Result<Arc<Region>, Unmapped>)>);

/// A failure to map a region is kept for whatever needs it: a read and a window can do without.
#[derive(Debug)]
struct Unmapped {
    cause: io::Error,
    /// Kept so that gifts can be copied out.
    file: Option<File>,
}

impl Mapped {
    pub(crate) fn insert(&mut self, id: RegionId, contents: Contents, file: Option<OwnedFd>) {
        let region = match (&file, contents) {
            (None, _) => Err(Limit::OpenFiles.into()),
            (Some(file), Contents::Buffers) => Region::open_for_buffers(file.as_fd()),
            (Some(file), Contents::Window) => Region::open(file.as_fd()),
        };
        let unmapped = |cause| {
            let has_gifts = contents == Contents::Buffers && Limit::behind(&cause).is_some();
            Unmapped { cause, file: file.filter(|_| has_gifts).map(File::from) }
        };
        self.0.insert(id, (contents, region.map(Arc::new).map_err(unmapped)));
    }

    pub(crate) fn remove(&mut self, id: RegionId) {
        self.0.remove(&id);
    }

    pub(crate) fn contains(&self, id: RegionId) -> bool {
        self.0.contains_key(&id)
    }

    pub(crate) fn get(&self, id: RegionId, contents: Contents) -> io::Result<Arc<Region>> {
        match self.0.get(&id).filter(|(shown_as, _)| *shown_as == contents) {
            Some((_, Ok(region))) => Ok(region.clone()),
            Some((_, Err(Unmapped { cause, .. }))) => Err(Limit::behind(cause)
                .map_or_else(|| io::Error::new(cause.kind(), cause.to_string()), Limit::into)),
            None => Err(crate::corrupt("the name of an unknown region")),
        }
    }

    /// A copy of some bytes of a region that there was no room to map.
    pub(crate) fn copy_out(&self, id: RegionId, offset: usize, len: usize) -> Option<Span> {
        let file = self.0.get(&id)?.1.as_ref().err()?.file.as_ref()?;
        (offset.checked_add(len)? as u64 <= file.metadata().ok()?.len()).then_some(())?;
        let mut copy = Span::on_heap(len, Pool::MAX_ALIGN).ok()?;
        file.read_exact_at(&mut copy, offset as u64).ok().map(|()| copy)
    }
}
