//! What the parts keep their records in.

use std::collections::VecDeque;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use slab::Slab;

use crate::transport::PeerId;

/// One record for each peer. They are boxed, so that a peer that is never used costs one word.
#[derive(Debug)]
pub(crate) struct PerPeer<T>(Vec<Option<Box<T>>>);

impl<T> Default for PerPeer<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Default> PerPeer<T> {
    #[inline]
    pub(crate) fn get(&self, id: PeerId) -> Option<&T> {
        self.0.get(id.index())?.as_deref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: PeerId) -> Option<&mut T> {
        self.0.get_mut(id.index())?.as_deref_mut()
    }

    #[inline]
    pub(crate) fn entry(&mut self, id: PeerId) -> &mut T {
        if self.0.len() <= id.index() {
            self.0.resize_with(id.index() + 1, || None);
        }
        self.0[id.index()].get_or_insert_default()
    }

    pub(crate) fn remove(&mut self, id: PeerId) -> Option<Box<T>> {
        self.0.get_mut(id.index())?.take()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (PeerId, &T)> {
        (0..).zip(&self.0).filter_map(|(id, record)| Some((PeerId(id), record.as_deref()?)))
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flatten().map(Box::as_mut)
    }
}

/// Gives back the memory that a burst has left unused.
pub(crate) trait Trim {
    fn trim(&mut self);
}

/// Room for this many records is kept, so that steady traffic never allocates.
const KEPT: usize = 2048;

pub(crate) fn is_sparse(capacity: usize, len: usize) -> bool {
    capacity > KEPT.max(8 * len)
}

macro_rules! trim_when_sparse {
    ($([$($parameters:tt)*] $table:ty),*) => {$(
        impl<$($parameters)*> Trim for $table {
            fn trim(&mut self) {
                if is_sparse(self.capacity(), self.len()) {
                    self.shrink_to_fit();
                }
            }
        }
    )*};
}

trim_when_sparse!([T] Slab<T>, [T] VecDeque<T>, [K: Eq + Hash, V] FxHashMap<K, V>);
