//! A buddy allocator over abstract units. It keeps no data in the memory that it manages, which a
//! peer could overwrite, and it never touches the heap after it is made.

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
}
