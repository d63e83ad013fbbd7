//! Regroups the ranks' parts by host, so that a leader can send its host's as one.

use std::ops::Range;

use pinwire_memory::Span;

use crate::collective::call::{Call, Comm};
use crate::collective::layout::Layout;
use crate::collective::parts::Parts;

/// Each method takes `parts` with one for every rank of the group.
impl Layout {
    /// The parts of this host's ranks.
    pub(super) fn on_host(&self, parts: &Parts) -> Parts {
        Parts::of_lengths(self.host.ranks.iter().map(|&rank| parts.range(rank).len()))
    }

    /// One part for each host, which holds its ranks'.
    pub(super) fn by_host(&self, parts: &Parts) -> Parts {
        let total = |host: &Vec<usize>| host.iter().map(|&rank| parts.range(rank).len()).sum();
        Parts::of_lengths(self.hosts.iter().map(total))
    }

    /// Whether packing would move nothing.
    pub(super) fn is_in_rank_order(&self) -> bool {
        self.hosts.iter().flatten().is_sorted()
    }

    /// Undoes [`Call::pack`].
    pub(super) fn unpack(&self, parts: &Parts, packed: &[u8], whole: &mut [u8]) {
        self.places(parts).for_each(|(part, at)| whole[part].copy_from_slice(&packed[at]));
    }

    /// Where each part lies in rank order, and where when packed.
    fn places(&self, parts: &Parts) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        self.hosts.iter().flatten().scan(0, |end, &rank| {
            let (part, start) = (parts.range(rank), *end);
            *end += part.len();
            Some((part, start..*end))
        })
    }
}

impl<C: Comm> Call<'_, C> {
    /// A copy of `whole` with its parts in the order of their hosts.
    pub(super) fn pack(&self, layout: &Layout, parts: &Parts, whole: &[u8]) -> Span {
        let mut packed = self.scratch(whole.len());
        layout.places(parts).for_each(|(part, at)| packed[at].copy_from_slice(&whole[part]));
        packed
    }
}
