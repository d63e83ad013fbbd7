//! A pool's regions: which parts are free, and when free memory goes back to the system.

use std::ops::Range;
use std::sync::Arc;
use std::{io, mem};

use crate::buddy::Buddy;
use crate::region::Region;

/// The smallest block: a cache line, so that two owners never share one.
pub(crate) const UNIT: usize = 64;
pub(crate) const PAGE: usize = 4096;
/// Small enough that a few regions fit the common 8 MiB limit on locked memory.
const SMALLEST_REGION: usize = 2 << 20;
/// A larger block gets a region to itself, which is not rounded to a power of two.
const LARGEST_SHARED_REGION: usize = 64 << 20;
/// How much wholly unused memory stays mapped, and so registered, for reuse.
const UNUSED_LIMIT: usize = 256 << 20;
/// How many free bytes keep their pages at first.
const FIRST_IDLE_LIMIT: usize = 32 << 20;

#[derive(Debug, Default)]
pub(crate) struct Shelves {
    shelves: Vec<Shelf>,
    blocks_out: usize,
    /// How many blocks have come back, which serves as a clock.
    frees: u64,
    /// The bytes whose pages went back to the system, and have not been needed since.
    discarded: usize,
    /// The bytes whose pages went back and were then needed. That many more may stay idle, so a
    /// loop that allocates and frees soon stops faulting.
    missed: usize,
}

#[derive(Debug)]
struct Shelf {
    region: Arc<Region>,
    unit: usize,
    free: Buddy,
    /// The free bytes that still have pages, on the assumption that these are reused first.
    idle: usize,
    last_free: u64,
}

impl Shelves {
    pub(crate) fn blocks_out(&self) -> usize {
        self.blocks_out
    }

    /// Returns a region, at least `len` of its bytes, and whether the region is new.
    pub(crate) fn take(&mut self, len: usize) -> io::Result<(Arc<Region>, Range<usize>, bool)> {
        let reused = self.shelves.iter_mut().find_map(|shelf| Some((shelf.take(len)?, shelf)));
        let is_fresh = reused.is_none();
        let (bytes, shelf) = match reused {
            Some(found) => found,
            None => {
                let shelf = self.grow(len)?;
                (shelf.take(len).ok_or(io::ErrorKind::OutOfMemory)?, shelf)
            }
        };
        let (region, with_pages) = (shelf.region.clone(), shelf.idle.min(bytes.len()));
        shelf.idle -= with_pages;
        let missed = self.discarded.min(bytes.len() - with_pages);
        self.discarded -= missed;
        self.missed = (self.missed + missed).min(UNUSED_LIMIT - FIRST_IDLE_LIMIT);
        self.blocks_out += 1;
        Ok((region, bytes, is_fresh))
    }

    /// Undoes [`Shelves::take`].
    pub(crate) fn put_back(&mut self, region: &Arc<Region>, bytes: Range<usize>) {
        self.blocks_out -= 1;
        self.frees += 1;
        let home = self.shelves.iter_mut().find(|shelf| Arc::ptr_eq(&shelf.region, region));
        let Some(shelf) = home else { return };
        shelf.free.put_back(bytes.start / shelf.unit, (bytes.len() / shelf.unit).ilog2());
        shelf.idle += bytes.len();
        shelf.last_free = self.frees;
        if shelf.free.is_unused() {
            self.retire_unused();
        }
        self.discard_idle();
    }

    fn grow(&mut self, len: usize) -> io::Result<&mut Shelf> {
        let (size, unit) = if len > LARGEST_SHARED_REGION {
            let size = len.checked_next_multiple_of(PAGE).ok_or(io::ErrorKind::OutOfMemory)?;
            (size, size)
        } else {
            // Growing with the total keeps regions, and so descriptors and registrations, few.
            let total: usize = self.shelves.iter().map(|shelf| shelf.region.size()).sum();
            let wanted = (total / 4).clamp(SMALLEST_REGION, LARGEST_SHARED_REGION);
            (wanted.max(len).next_power_of_two(), UNIT)
        };
        let region = Region::create_for_buffers(size)?;
        let (index, free) = (self.shelves.len(), Buddy::new((size / unit).ilog2()));
        self.shelves.push(Shelf { region, unit, free, idle: 0, last_free: 0 });
        Ok(&mut self.shelves[index])
    }

    /// Gives up the oldest unused regions until the rest fit [`UNUSED_LIMIT`].
    fn retire_unused(&mut self) {
        let unused = self.shelves.iter().filter(|shelf| shelf.free.is_unused());
        let mut unused: usize = unused.map(|shelf| shelf.region.size()).sum();
        self.shelves.retain(|shelf| {
            let keep = unused <= UNUSED_LIMIT || !shelf.free.is_unused();
            if !keep {
                unused -= shelf.region.size();
                shelf.region.retire();
            }
            keep
        });
    }

    /// Gives back the free pages of the regions that were used longest ago, until the rest fit.
    fn discard_idle(&mut self) {
        let limit = FIRST_IDLE_LIMIT + self.missed;
        while self.shelves.iter().map(|shelf| shelf.idle).sum::<usize>() > limit
            && let Some(shelf) =
                self.shelves.iter_mut().filter(|it| it.idle > 0).min_by_key(|it| it.last_free)
        {
            self.discarded = self.discarded.saturating_add(shelf.discard());
        }
    }
}

impl Shelf {
    fn take(&mut self, len: usize) -> Option<Range<usize>> {
        let would_waste_the_region = self.unit > UNIT && len < self.unit / 2;
        if len > self.region.size() || would_waste_the_region {
            return None;
        }
        let order = len.div_ceil(self.unit).next_power_of_two().ilog2();
        let offset = self.free.take(order)? * self.unit;
        Some(offset..offset + (self.unit << order))
    }

    /// Returns how many idle bytes went back.
    fn discard(&mut self) -> usize {
        let idle = mem::take(&mut self.idle);
        let Some(pages) = self.region.unpinned() else { return 0 };
        self.free.visit_free(&mut |units| {
            // SAFETY: no block has these bytes, and none is cut while the shelf is borrowed.
            unsafe { pages.discard(units.start * self.unit..units.end * self.unit) }
        });
        idle
    }
}
