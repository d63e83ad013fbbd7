//! Cuts blocks from regions.

use std::io;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pinwire_os::fork::PerProcess;

use crate::buddy::Buddy;
use crate::region::Region;
use crate::span::{Keeper, Span};

/// The smallest block: a cache line, so that two owners never share one.
const UNIT: usize = 64;
const PAGE: usize = 4096;
/// Small enough that a few regions fit the common 8 MiB limit on locked memory.
const SMALLEST_REGION: usize = 2 << 20;
/// A larger block gets a region to itself, which is not rounded to a power of two.
const LARGEST_SHARED_REGION: usize = 64 << 20;
/// How much wholly unused memory stays mapped, and so registered, for reuse.
const IDLE_LIMIT: usize = 256 << 20;

/// A source of memory that a NIC can register and a same-host peer can map.
#[derive(Clone, Debug, Default)]
pub struct Pool(Arc<Mutex<Shelves>>);

#[derive(Debug, Default)]
struct Shelves {
    shelves: Vec<Shelf>,
    blocks_out: usize,
}

#[derive(Debug)]
struct Shelf {
    region: Arc<Region>,
    unit: usize,
    free: Buddy,
}

/// Part of a region, which returns to its pool when dropped.
#[derive(Debug)]
pub(crate) struct Block {
    pool: Pool,
    pub(crate) region: Arc<Region>,
    offset: usize,
    pub(crate) size: usize,
}

impl Pool {
    /// The strictest alignment that a block can promise.
    pub const MAX_ALIGN: usize = PAGE;

    /// The pool behind every [`Buf`](crate::Buf) that this process allocates. A forked child has
    /// its own.
    pub fn global() -> &'static Self {
        static GLOBAL: PerProcess<Pool> = PerProcess::new();
        GLOBAL.get()
    }

    /// `len` bytes of whatever the block last held, aligned to the next power of two of `len`, up
    /// to [`Pool::MAX_ALIGN`].
    pub fn alloc(&self, len: usize) -> io::Result<Span> {
        Ok(self.cut(len)?.0)
    }

    /// As [`Pool::alloc`], but zeroed.
    pub fn alloc_zeroed(&self, len: usize) -> io::Result<Span> {
        let (mut span, is_fresh) = self.cut(len)?;
        if !is_fresh {
            span.fill(0);
        }
        Ok(span)
    }

    /// How many blocks have not come back.
    pub fn blocks_out(&self) -> usize {
        self.lock().blocks_out
    }

    /// Also says whether the bytes have never been used.
    fn cut(&self, len: usize) -> io::Result<(Span, bool)> {
        if len == 0 {
            return Ok((Span::default(), true));
        }
        let mut pool = self.lock();
        let reused = pool.shelves.iter_mut().find_map(|shelf| shelf.cut(self, len));
        let is_fresh = reused.is_none();
        let block = match reused {
            Some(block) => block,
            None => pool.grow(len)?.cut(self, len).ok_or(io::ErrorKind::OutOfMemory)?,
        };
        pool.blocks_out += 1;
        drop(pool);
        #[cfg(feature = "poison")]
        crate::poison::check(&block);
        // SAFETY: the block is mapped, hence initialised, holds `len` bytes and has no other owner.
        Ok((unsafe { Span::from_parts(block.start(), len, Keeper::Pool(block)) }, is_fresh))
    }

    fn lock(&self) -> MutexGuard<'_, Shelves> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Shelves {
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
        let region = Arc::new(Region::create_for_buffers(size)?);
        let index = self.shelves.len();
        self.shelves.push(Shelf { region, unit, free: Buddy::new((size / unit).ilog2()) });
        Ok(&mut self.shelves[index])
    }

    /// Gives up the oldest unused regions until the rest fit [`IDLE_LIMIT`].
    fn trim(&mut self) {
        let unused = self.shelves.iter().filter(|shelf| shelf.free.is_unused());
        let mut idle: usize = unused.map(|shelf| shelf.region.size()).sum();
        self.shelves.retain(|shelf| {
            let keep = idle <= IDLE_LIMIT || !shelf.free.is_unused();
            if !keep {
                idle -= shelf.region.size();
                shelf.region.retire();
            }
            keep
        });
    }
}

impl Shelf {
    fn cut(&mut self, pool: &Pool, len: usize) -> Option<Block> {
        let would_waste_the_region = self.unit > UNIT && len < self.unit / 2;
        if len > self.region.size() || would_waste_the_region {
            return None;
        }
        let order = len.div_ceil(self.unit).next_power_of_two().ilog2();
        let offset = self.free.take(order)? * self.unit;
        let region = self.region.clone();
        Some(Block { pool: pool.clone(), region, offset, size: self.unit << order })
    }
}

impl Block {
    pub(crate) fn start(&self) -> NonNull<u8> {
        // SAFETY: the block lies inside its region.
        unsafe { self.region.base().add(self.offset) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // The pool is the parent's, and a thread that the child lacks may hold its lock.
        if self.region.is_inherited() {
            return;
        }
        #[cfg(feature = "poison")]
        crate::poison::fill(self);
        let mut pool = self.pool.lock();
        pool.blocks_out -= 1;
        let home = pool.shelves.iter_mut().find(|shelf| Arc::ptr_eq(&shelf.region, &self.region));
        if let Some(shelf) = home {
            shelf.free.put_back(self.offset / shelf.unit, (self.size / shelf.unit).ilog2());
            if shelf.free.is_unused() {
                pool.trim();
            }
        }
    }
}
