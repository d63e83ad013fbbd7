//! Small buffers, which a thread takes with no lock.
//!
//! A slab is a block of the global pool, cut into equal slots. A thread owns one slab of each size
//! that it uses, and only the owner takes slots. Any thread frees a slot straight into its slab, and
//! a slab with no owner returns to the pool with its last slot. So a thread keeps 252 KiB at most.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pinwire_os::fork::PerProcess;

use crate::pool::{Block, Pool};
use crate::region::Region;
use crate::shelves::UNIT;

pub(crate) const LARGEST_SLOT: usize = 4096;
const LARGEST_SLAB: usize = 64 << 10;
/// Slots come in each power of two from [`UNIT`] to [`LARGEST_SLOT`].
const CLASSES: usize = (LARGEST_SLOT / UNIT).ilog2() as usize + 1;
/// The bit of a slab's state that says that it has an owner. The bits below it are for slots.
const OWNED: u64 = 1 << 63;

thread_local! {
    static OWNERS: RefCell<[Option<Owner>; CLASSES]> =
        const { RefCell::new([const { None }; CLASSES]) };
}

/// Returns `None` if the pool has no slab to give, or the thread is ending.
#[inline]
pub(crate) fn take(len: usize) -> Option<Slot> {
    let class = len.div_ceil(UNIT).next_power_of_two().ilog2() as usize;
    let take = |owners: &RefCell<[Option<Owner>; CLASSES]>| {
        let owner = &mut owners.borrow_mut()[class];
        owner.as_mut().and_then(Owner::take).or_else(|| take_from_another(owner, class))
    };
    OWNERS.try_with(take).ok()?
}

#[cold]
fn take_from_another(owner: &mut Option<Owner>, class: usize) -> Option<Slot> {
    owner.insert(Owner::adopt(class).or_else(|| Owner::cut(class))?).take()
}

/// The slabs of one class that have room and no owner, by address. Every change of owner, and every
/// slab's end, happens under this lock.
fn vacant(class: usize) -> MutexGuard<'static, BTreeMap<usize, SlabPtr>> {
    static VACANT: PerProcess<[Mutex<BTreeMap<usize, SlabPtr>>; CLASSES]> = PerProcess::new();
    VACANT.get()[class].lock().unwrap_or_else(PoisonError::into_inner)
}

/// It lives until it has no owner and all its slots are free. An `Arc` would say the same with two
/// more atomic operations for each buffer, and lose to the system allocator.
// Two threads' slabs must not share a cache line.
#[repr(align(64))]
struct Slab {
    block: Block,
    class: usize,
    /// [`OWNED`], and a bit for each slot that is free and that the owner has not collected.
    state: AtomicU64,
    /// A bit for each slot.
    all: u64,
    /// With this many slots free, the slab is worth the lock that it takes to adopt it.
    quarter: u32,
}

#[derive(Clone, Copy, Debug)]
struct SlabPtr(NonNull<Slab>);

// SAFETY: it stands for a `&Slab`, which threads may share.
unsafe impl Send for SlabPtr {}

impl SlabPtr {
    /// Gives up slots or ownership, and then lists or frees the slab if that is due.
    ///
    /// # Safety
    ///
    /// The caller holds what `bits` stand for, and does not use the slab again.
    #[cold]
    unsafe fn give_up(self, bits: u64) {
        // SAFETY: the caller's bits keep it alive until the lock does.
        let slab = unsafe { self.0.as_ref() };
        let (address, mut vacant) = (slab.block.start().addr().get(), vacant(slab.class));
        // AcqRel: pairs with each slot's drop and `Owner::take`, so that all uses of a slot, and of
        // the slab, come before its reuse.
        let state = slab.state.fetch_xor(bits, AcqRel) ^ bits;
        if state == slab.all {
            vacant.remove(&address);
            drop(vacant);
            // SAFETY: it came from a box, and no owner, slot or list has it now.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        } else if state & OWNED == 0 && state.count_ones() >= slab.quarter {
            vacant.insert(address, self);
        }
    }
}

/// The right to take a slab's slots.
struct Owner {
    slab: SlabPtr,
    /// The free slots that it has collected.
    free: u64,
}

impl Owner {
    fn adopt(class: usize) -> Option<Self> {
        let mut vacant = vacant(class);
        let (_, slab) = vacant.pop_first()?;
        // SAFETY: a slab leaves the list before it is freed, under the lock that is held.
        // Acquire: as in `take`.
        Some(Self { slab, free: unsafe { slab.0.as_ref() }.state.swap(OWNED, Acquire) })
    }

    fn cut(class: usize) -> Option<Self> {
        let slot_size = UNIT << class;
        let slots = (LARGEST_SLAB / slot_size).min(OWNED.ilog2() as usize);
        let (block, _) = Pool::global().cut(slots * slot_size).ok()?;
        let (all, quarter) = (!(u64::MAX << slots), slots as u32 / 4);
        let slab = Box::new(Slab { block, class, state: AtomicU64::new(OWNED), all, quarter });
        Some(Self { slab: SlabPtr(Box::leak(slab).into()), free: all })
    }

    #[inline]
    fn slab(&self) -> &Slab {
        // SAFETY: a slab lives while it has an owner.
        unsafe { self.slab.0.as_ref() }
    }

    #[inline]
    fn take(&mut self) -> Option<Slot> {
        if self.free == 0 {
            // Acquire: pairs with the drop of a slot, so that its last user has finished with it.
            self.free = self.slab().state.swap(OWNED, Acquire) & !OWNED;
        }
        if self.free == 0 || self.slab().block.region.is_inherited() {
            return None;
        }
        let slot = Slot { slab: self.slab, index: self.free.trailing_zeros() as usize };
        self.free &= self.free - 1;
        #[cfg(feature = "poison")]
        // SAFETY: the slot was just taken.
        unsafe {
            crate::poison::check(slot.start(), slot.size());
        }
        Some(slot)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // A forked child must not list its parent's slab.
        if !self.slab().block.region.is_inherited() {
            // SAFETY: both are this owner's.
            unsafe { self.slab.give_up(OWNED | self.free) };
        }
    }
}

/// Part of a slab, which is free again when dropped.
#[derive(Debug)]
pub(crate) struct Slot {
    slab: SlabPtr,
    index: usize,
}

impl Slot {
    #[inline]
    fn slab(&self) -> &Slab {
        // SAFETY: a slab lives while one of its slots is out.
        unsafe { self.slab.0.as_ref() }
    }

    #[inline]
    pub(crate) fn start(&self) -> NonNull<u8> {
        // SAFETY: the slot lies inside its slab.
        unsafe { self.slab().block.start().add(self.index * self.size()) }
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        UNIT << self.slab().class
    }

    pub(crate) fn region(&self) -> &Arc<Region> {
        &self.slab().block.region
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if self.region().is_inherited() {
            return;
        }
        #[cfg(feature = "poison")]
        // SAFETY: the slot is being freed.
        unsafe {
            crate::poison::fill(self.start(), self.size());
        }
        let (&Slab { ref state, all, quarter, .. }, bit) = (self.slab(), 1 << self.index);
        let needs_no_lock =
            |new: &u64| new & OWNED != 0 || *new != all && new.count_ones() != quarter;
        // Release: pairs with `Owner::take` and `give_up`. Once it succeeds, the slab may be gone.
        let freed =
            state.fetch_update(Release, Relaxed, |old| Some(old | bit).filter(needs_no_lock));
        if freed.is_err() {
            // SAFETY: the bit is this slot's.
            unsafe { self.slab.give_up(bit) };
        }
    }
}
