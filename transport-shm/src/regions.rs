//! Which pool regions have been passed to whom.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use pinwire_engine::transport::PeerId;
use pinwire_memory::{Region, RegionId};

use crate::socket::{self, Speaker};

/// Our regions, and the peers that have each.
#[derive(Debug, Default)]
pub(crate) struct Shown(BTreeMap<RegionId, (Arc<Region>, BTreeSet<PeerId>)>);

impl Shown {
    /// Passes `region` to `peer` unless it has it. Says whether it has it now.
    pub(crate) fn show(&mut self, region: &Arc<Region>, peer: PeerId, speaker: &Speaker) -> bool {
        let entry = self.0.entry(region.id());
        let (_, peers) = entry.or_insert_with(|| (region.clone(), BTreeSet::new()));
        peers.contains(&peer) || speaker.show(region) && peers.insert(peer)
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

/// One peer's regions. A failure to map one is kept for whatever needs it: a read can do without.
#[derive(Debug, Default)]
pub(crate) struct Mapped(BTreeMap<RegionId, io::Result<Arc<Region>>>);

impl Mapped {
    pub(crate) fn insert(&mut self, id: RegionId, file: Option<OwnedFd>) {
        self.0.insert(id, socket::map(file));
    }

    pub(crate) fn remove(&mut self, id: RegionId) {
        self.0.remove(&id);
    }

    pub(crate) fn contains(&self, id: RegionId) -> bool {
        self.0.contains_key(&id)
    }

    pub(crate) fn get(&self, id: RegionId) -> io::Result<Arc<Region>> {
        match self.0.get(&id) {
            Some(Ok(region)) => Ok(region.clone()),
            Some(Err(error)) => Err(io::Error::new(error.kind(), error.to_string())),
            None => Err(crate::corrupt("the name of an unknown region")),
        }
    }
}
