//! Finds the region that a borrowed slice lies in, so that part of a `Buf` travels as the whole does.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock, Weak};

use pinwire_os::fork::PerProcess;

use crate::region::{Place, Region};

/// The regions that this process's own buffers lie in, by address, with their sizes. A forked child starts with none.
static REGIONS: PerProcess<RwLock<BTreeMap<usize, Entry>>> = PerProcess::new();

type Entry = (usize, Weak<Region>);

/// A region's line in the directory. It must be dropped before the addresses can mean anything else.
#[derive(Debug)]
pub(crate) struct Listing(usize);

impl Listing {
    pub(crate) fn new(address: usize, entry: Entry) -> Self {
        REGIONS.get().write().unwrap_or_else(PoisonError::into_inner).insert(address, entry);
        Self(address)
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        REGIONS.get().write().unwrap_or_else(PoisonError::into_inner).remove(&self.0);
    }
}

impl Place<'static> {
    /// Where `bytes` lie, if they are part of one of this process's buffers.
    pub(crate) fn of(bytes: &[u8]) -> Option<Self> {
        let address = bytes.as_ptr().addr();
        let regions = REGIONS.get().read().unwrap_or_else(PoisonError::into_inner);
        let (base, (size, region)) = regions.range(..=address).next_back()?;
        let offset = Some(address - base).filter(|offset| offset + bytes.len() <= *size)?;
        Some(Self { region: Cow::Owned(region.upgrade()?), offset })
    }
}
