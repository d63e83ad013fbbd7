//! Ordered lists, one for each filter, that allocate nothing once they have grown.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use slab::Slab;

use crate::envelope::Filter;
use crate::tables::Trim;

/// An item's place in its list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Node(usize);

/// Each list is a ring, so its first item also leads to its last.
#[derive(Debug)]
pub(super) struct Lists<T> {
    firsts: FxHashMap<Filter, Node>,
    links: Slab<Link<T>>,
}

#[derive(Debug)]
struct Link<T> {
    filter: Filter,
    order: u64,
    item: T,
    previous: Node,
    next: Node,
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self { firsts: FxHashMap::default(), links: Slab::new() }
    }
}

impl<T: Copy> Lists<T> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    #[inline]
    pub(super) fn first(&self, filter: &Filter) -> Option<(u64, T)> {
        let link = &self.links[self.firsts.get(filter)?.0];
        Some((link.order, link.item))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, Filter, T)> {
        self.links.iter().map(|(_, link)| (link.order, link.filter, link.item))
    }

    pub(super) fn trim(&mut self) {
        self.links.trim();
        self.firsts.trim();
    }

    pub(super) fn insert(&mut self, filter: Filter, order: u64, item: T) -> Node {
        let node = Node(self.links.vacant_key());
        let (mut previous, mut next) = (node, node);
        match self.firsts.entry(filter) {
            Entry::Vacant(first) => drop(first.insert(node)),
            Entry::Occupied(mut first) => {
                next = *first.get();
                // New items go last. One that is put back is old, so its place is near the front.
                if order < self.links[next.0].order {
                    first.insert(node);
                } else if order < self.links[self.links[next.0].previous.0].order {
                    while self.links[next.0].order < order {
                        next = self.links[next.0].next;
                    }
                }
                previous = std::mem::replace(&mut self.links[next.0].previous, node);
                self.links[previous.0].next = node;
            }
        }
        self.links.insert(Link { filter, order, item, previous, next });
        node
    }

    /// Returns the filter that the item was listed under.
    pub(super) fn remove(&mut self, node: Node) -> Filter {
        let Link { filter, order, previous, next, .. } = self.links.remove(node.0);
        if next == node {
            self.firsts.remove(&filter);
        } else {
            self.links[next.0].previous = previous;
            let before = &mut self.links[previous.0];
            before.next = next;
            let was_first = before.order > order;
            if was_first {
                self.firsts.insert(filter, next);
            }
        }
        filter
    }
}
