//! Lists keyed by filter. A receive is in one list. A message fits one filter of each shape, so it
//! looks in up to four lists of receives, and waits in up to four lists of messages.

use std::fmt::Debug;

use rustc_hash::FxHashMap;

use super::lists::{Lists, Node};
use crate::envelope::{Arrived, Filter};
use crate::tables::Trim;

pub(crate) trait Index: Trim {
    type Key: Copy + Debug;
    type Query: Copy;

    fn fits(key: &Self::Key, query: &Self::Query) -> bool;
    fn is_empty(&self) -> bool;
    fn insert(&mut self, id: usize, order: u64, key: Self::Key);
    /// Says whether it was there.
    fn remove(&mut self, id: usize) -> bool;
    fn first_for(&mut self, query: &Self::Query) -> Option<usize>;
}

#[derive(Debug, Default)]
pub(crate) struct ReceiveIndex {
    lists: Lists<usize>,
    nodes: FxHashMap<usize, Node>,
    by_shape: [usize; Filter::SHAPES],
}

impl ReceiveIndex {
    /// Each receive's order, filter and id.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, Filter, usize)> {
        self.lists.iter()
    }
}

impl Index for ReceiveIndex {
    type Key = Filter;
    type Query = Arrived;

    #[inline]
    fn fits(filter: &Filter, arrived: &Arrived) -> bool {
        filter.accepts(arrived.source, &arrived.envelope)
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    fn insert(&mut self, id: usize, order: u64, filter: Filter) {
        self.by_shape[filter.shape()] += 1;
        self.nodes.insert(id, self.lists.insert(filter, order, id));
    }

    fn remove(&mut self, id: usize) -> bool {
        let filter = self.nodes.remove(&id).map(|node| self.lists.remove(node));
        filter.inspect(|filter| self.by_shape[filter.shape()] -= 1).is_some()
    }

    #[inline]
    fn first_for(&mut self, arrived: &Arrived) -> Option<usize> {
        let mut earliest = (u64::MAX, None);
        for shape in 0..Filter::SHAPES {
            if self.by_shape[shape] > 0
                && let Some((order, id)) = self.lists.first(&Filter::accepting(arrived, shape))
            {
                earliest = earliest.min((order, Some(id)));
            }
        }
        earliest.1
    }
}

impl Trim for ReceiveIndex {
    fn trim(&mut self) {
        self.lists.trim();
        self.nodes.trim();
    }
}

#[derive(Debug, Default)]
pub(crate) struct MessageIndex {
    lists: Lists<usize>,
    entries: FxHashMap<usize, (Arrived, [Option<Node>; Filter::SHAPES])>,
    /// Lists of a shape are kept only once a receive has had that shape.
    in_use: [bool; Filter::SHAPES],
}

impl MessageIndex {
    #[cold]
    fn start_using(&mut self, shape: usize) {
        self.in_use[shape] = true;
        let mut all: Vec<_> = self.entries.iter_mut().collect();
        all.sort_unstable_by_key(|(_, (arrived, _))| arrived.order);
        for (&id, (arrived, nodes)) in all {
            let filter = Filter::accepting(arrived, shape);
            nodes[shape] = Some(self.lists.insert(filter, arrived.order, id));
        }
    }
}

impl Index for MessageIndex {
    type Key = Arrived;
    type Query = Filter;

    #[inline]
    fn fits(arrived: &Arrived, filter: &Filter) -> bool {
        ReceiveIndex::fits(filter, arrived)
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn insert(&mut self, id: usize, order: u64, arrived: Arrived) {
        let nodes = std::array::from_fn(|shape| {
            let filter = Filter::accepting(&arrived, shape);
            self.in_use[shape].then(|| self.lists.insert(filter, order, id))
        });
        self.entries.insert(id, (arrived, nodes));
    }

    fn remove(&mut self, id: usize) -> bool {
        let Some((_, nodes)) = self.entries.remove(&id) else { return false };
        nodes.into_iter().flatten().for_each(|node| _ = self.lists.remove(node));
        true
    }

    fn first_for(&mut self, filter: &Filter) -> Option<usize> {
        if !self.in_use[filter.shape()] {
            self.start_using(filter.shape());
        }
        self.lists.first(filter).map(|(_, id)| id)
    }
}

impl Trim for MessageIndex {
    fn trim(&mut self) {
        self.lists.trim();
        self.entries.trim();
    }
}
