//! Hands out blocks of regions.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pinwire_os::fork::PerProcess;

use crate::region::Region;
use crate::shelves::{PAGE, Shelves};
use crate::slab;
use crate::span::{Keeper, Span};

/// A source of memory that a NIC can register and a same-host peer can map.
#[derive(Clone, Debug, Default)]
pub struct Pool(Arc<Mutex<Shelves>>);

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
    /// its own. Only this pool has slabs, from which threads take small buffers with no lock.
    #[inline]
    pub fn global() -> &'static Self {
        static GLOBAL: PerProcess<Pool> = PerProcess::new();
        GLOBAL.get()
    }

    /// `len` bytes of whatever the block last held, aligned to the next power of two of `len`, up
    /// to [`Pool::MAX_ALIGN`].
    #[inline]
    pub fn alloc(&self, len: usize) -> io::Result<Span> {
        self.alloc_span(len, false)
    }

    /// As [`Pool::alloc`], but zeroed.
    #[inline]
    pub fn alloc_zeroed(&self, len: usize) -> io::Result<Span> {
        self.alloc_span(len, true)
    }

    /// How many blocks have not come back. A slab is one block, which is out while it has a buffer
    /// or a thread allocates from it.
    pub fn blocks_out(&self) -> usize {
        self.lock().blocks_out()
    }

    #[inline(always)]
    fn alloc_span(&self, len: usize, must_zero: bool) -> io::Result<Span> {
        if (1..=slab::LARGEST_SLOT).contains(&len)
            && Arc::ptr_eq(&self.0, &Self::global().0)
            && let Some(slot) = slab::take(len)
        {
            let start = slot.start();
            // SAFETY: the slot is mapped, hence initialised, holds `len` bytes and has no other owner.
            return Ok(unsafe {
                if must_zero {
                    start.write_bytes(0, len);
                }
                Span::from_parts(start, len, Keeper::Slot(slot))
            });
        }
        self.alloc_block(len, must_zero)
    }

    fn alloc_block(&self, len: usize, must_zero: bool) -> io::Result<Span> {
        if len == 0 {
            return Ok(Span::default());
        }
        let (block, is_fresh) = self.cut(len)?;
        // SAFETY: the block is mapped, hence initialised, holds `len` bytes and has no other owner.
        let mut span = unsafe { Span::from_parts(block.start(), len, Keeper::Pool(block)) };
        if must_zero && !is_fresh {
            span.fill(0);
        }
        Ok(span)
    }

    /// Also returns whether the bytes have never been used.
    pub(crate) fn cut(&self, len: usize) -> io::Result<(Block, bool)> {
        let (region, bytes, is_fresh) = self.lock().take(len)?;
        let block = Block { pool: self.clone(), region, offset: bytes.start, size: bytes.len() };
        #[cfg(feature = "poison")]
        // SAFETY: the block was just cut.
        unsafe {
            crate::poison::check(block.start(), block.size);
        }
        Ok((block, is_fresh))
    }

    fn lock(&self) -> MutexGuard<'_, Shelves> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Block {
    #[inline]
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
        // SAFETY: the block is being freed.
        unsafe {
            crate::poison::fill(self.start(), self.size);
        }
        self.pool.lock().put_back(&self.region, self.offset..self.offset + self.size);
    }
}

impl Span {
    /// The addresses of the pool memory that this span keeps from reuse, however short it has been
    /// cut. The pieces of one buffer all have the same.
    pub fn block(&self) -> Option<Range<usize>> {
        let (start, size) = match self.root() {
            Keeper::Pool(block) => (block.start(), block.size),
            Keeper::Slot(slot) => (slot.start(), slot.size()),
            _ => return None,
        };
        Some(start.addr().get()..start.addr().get() + size)
    }
}
