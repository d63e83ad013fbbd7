//! A hash table spread over all ranks, whose owners take no part: `pinwire run -n 4 -- hash_table`.
//!
//! A key chooses a rank and a slot there, and collisions go on to the following slots. An insertion
//! claims a slot by compare-and-swap. A look-up is one get for each few slots.

use std::num::NonZeroU64;

use pinwire::{Group, Result, Window};

/// A slot is a key and a value. Zero stands for neither, since a window starts zeroed.
type Slot = [u64; 2];
const SLOTS_PER_GET: usize = 4;

pub(crate) struct Table {
    window: Window<u64>,
    ranks: usize,
    /// On each rank.
    slots: usize,
}

impl Table {
    /// Every rank calls this, with the same number of slots.
    pub(crate) fn new(group: &Group, slots: usize) -> Result<Self> {
        let slots = slots.max(1).next_multiple_of(SLOTS_PER_GET);
        Ok(Self { window: group.window(2 * slots)?, ranks: group.size(), slots })
    }

    /// Sets a key's value. Returns `false` if the key's rank is full.
    pub(crate) fn insert(&self, key: NonZeroU64, value: NonZeroU64) -> Result<bool> {
        let (rank, probes) = self.probes(key);
        for slot in probes {
            let holder = self.window.compare_and_swap(rank, 2 * slot, 0, key.get())?;
            if holder == 0 || holder == key.get() {
                self.window.put(rank, 2 * slot + 1, &[value.get()])?;
                return self.window.flush(rank).map(|()| true);
            }
        }
        Ok(false)
    }

    /// A slot may tear between its two words, but a key never changes once it is there. So a value
    /// is either its key's or still zero. On verbs, a look-up that races with an insertion also
    /// counts on the NIC to read each word whole.
    pub(crate) fn get(&self, key: NonZeroU64) -> Result<Option<NonZeroU64>> {
        let (rank, probes) = self.probes(key);
        for first in probes.step_by(SLOTS_PER_GET) {
            let mut slots = [Slot::default(); SLOTS_PER_GET];
            self.window.get(rank, 2 * first, slots.as_flattened_mut())?;
            if let Some(&[holder, value]) =
                slots.iter().find(|slot| [0, key.get()].contains(&slot[0]))
            {
                return Ok(NonZeroU64::new(value).filter(|_| holder != 0));
            }
        }
        Ok(None)
    }

    /// Every rank calls this.
    pub(crate) fn close(self) -> Result<()> {
        self.window.close()
    }

    /// The key's rank, and its slots there in the order to try.
    fn probes(&self, key: NonZeroU64) -> (usize, impl Iterator<Item = usize>) {
        let hash = (key.get().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
        let first = hash / self.ranks * SLOTS_PER_GET % self.slots;
        (hash % self.ranks, (first..self.slots).chain(0..first))
    }
}

fn main() -> Result<()> {
    let world = pinwire::init()?;
    let table = Table::new(&world, 1024)?;
    let numbers = || (1..=100).filter_map(NonZeroU64::new);
    for number in numbers().skip(world.rank()).step_by(world.size()) {
        assert!(table.insert(number, number.saturating_pow(2))?, "the table is full");
    }
    world.barrier()?;

    let mut sum = 0;
    for number in numbers() {
        sum += table.get(number)?.map_or(0, NonZeroU64::get);
    }
    println!("rank {} finds that the first 100 squares add up to {sum}", world.rank());
    table.close()?;
    world.close()
}
