//! A buddy allocator over abstract units. It keeps no data in the memory that it manages, which a
//! peer could overwrite, and it never touches the heap after it is made.

use std::ops::Range;

/// Hands out aligned runs of `2^order` units.
#[derive(Debug)]
pub(crate) struct Buddy {
    /// A binary heap from index 1. Each node holds how many orders its largest free run falls short
    /// of its own size, so a zeroed tree is all free and costs no pages until it is used.
    shortfall: Box<[u8]>,
    root_order: u32,
}

impl Buddy {
    pub(crate) fn new(root_order: u32) -> Self {
        Self { shortfall: vec![0; 2 << root_order].into(), root_order }
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.shortfall[1] == 0
    }

    /// Returns the first unit of the lowest free run of this order.
    pub(crate) fn take(&mut self, order: u32) -> Option<usize> {
        if !self.has_room(1, self.root_order, order) {
            return None;
        }
        let mut node = 1;
        for level in (order..self.root_order).rev() {
            node = 2 * node + usize::from(!self.has_room(2 * node, level, order));
        }
        self.set(node, order, order as u8 + 1);
        Some((node - (1 << (self.root_order - order))) << order)
    }

    pub(crate) fn put_back(&mut self, unit: usize, order: u32) {
        self.set((1 << (self.root_order - order)) + (unit >> order), order, 0);
    }

    /// Visits each free run, after any merging.
    pub(crate) fn visit_free(&self, visit: &mut impl FnMut(Range<usize>)) {
        self.visit_below(1, self.root_order, visit);
    }

    fn visit_below(&self, node: usize, level: u32, visit: &mut impl FnMut(Range<usize>)) {
        if self.shortfall[node] == 0 {
            let first = (node << level) - (1 << self.root_order);
            visit(first..first + (1 << level));
        } else if self.has_room(node, level, 0) {
            self.visit_below(2 * node, level - 1, visit);
            self.visit_below(2 * node + 1, level - 1, visit);
        }
    }

    fn has_room(&self, node: usize, level: u32, order: u32) -> bool {
        level >= order + u32::from(self.shortfall[node])
    }

    fn set(&mut self, mut node: usize, order: u32, shortfall: u8) {
        self.shortfall[node] = shortfall;
        for _ in order..self.root_order {
            node /= 2;
            self.shortfall[node] = match (self.shortfall[2 * node], self.shortfall[2 * node + 1]) {
                (0, 0) => 0,
                (left, right) => left.min(right) + 1,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_never_overlap_and_merge_when_freed() {
        let mut buddy = Buddy::new(4);
        let runs = [0, 2, 0, 1, 3].map(|order| (buddy.take(order).unwrap(), order));
        assert_eq!(runs.map(|(unit, _)| unit), [0, 4, 1, 2, 8]);
        assert_eq!(buddy.take(0), None);
        for (unit, order) in runs {
            assert!(!buddy.is_unused());
            buddy.put_back(unit, order);
        }
        assert_eq!(buddy.take(5), None);
        assert_eq!(buddy.take(4), Some(0));
    }

    #[test]
    fn only_free_runs_are_visited() {
        let (mut buddy, mut free) = (Buddy::new(4), Vec::new());
        assert_eq!([0, 2].map(|order| buddy.take(order)), [Some(0), Some(4)]);
        buddy.visit_free(&mut |run| free.push(run));
        assert_eq!(free, [1..2, 2..4, 8..16]);
    }
}
