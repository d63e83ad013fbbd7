//! Spans of the ordinary heap, and their free conversion to and from `Vec`.

use std::alloc::{self, Layout};
use std::io;
use std::mem::{self, ManuallyDrop};
use std::ptr::NonNull;

use crate::plain::{Plain, bytes_of_mut, zeroed};
use crate::span::{Keeper, Span};

/// An allocation of the global allocator, of non-zero size.
#[derive(Debug)]
pub(crate) struct Allocation {
    pub(crate) start: NonNull<u8>,
    layout: Layout,
    /// A `Vec`'s spare capacity must never be shown.
    pub(crate) initialised: usize,
}

// SAFETY: it only says what to release, which any thread may do.
unsafe impl Send for Allocation {}
// SAFETY: a shared one changes nothing.
unsafe impl Sync for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `start` came from the global allocator with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}

impl Span {
    /// `len` zeroed bytes of the heap.
    pub fn on_heap(len: usize, align: usize) -> io::Result<Self> {
        if len == 0 {
            return Ok(Self::default());
        }
        let layout = Layout::from_size_align(len, align).map_err(|_| io::ErrorKind::OutOfMemory)?;
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
        let start = start.ok_or(io::ErrorKind::OutOfMemory)?;
        let keeper = Keeper::Heap(Allocation { start, layout, initialised: len });
        // SAFETY: the allocation is new and zeroed.
        Ok(unsafe { Self::from_parts(start, len, keeper) })
    }

    /// A copy of `bytes` on the heap.
    pub fn copy_of(bytes: &[u8]) -> io::Result<Self> {
        let mut copy = Vec::new();
        copy.try_reserve_exact(bytes.len())?;
        copy.extend_from_slice(bytes);
        Ok(copy.into())
    }

    /// The whole elements of this span. Copies unless the span is an allocation that suits `T`.
    #[inline(always)]
    pub fn into_vec<T: Plain>(self) -> Vec<T> {
        if let Keeper::Heap(Allocation { start, layout, .. }) = self.keeper
            && start.as_ptr().cast_const() == self.as_ptr()
            && layout.align() == align_of::<T>()
            && layout.size().is_multiple_of(size_of::<T>())
        {
            let (len, capacity) = (self.len() / T::INFO.size, layout.size() / size_of::<T>());
            mem::forget(self);
            // SAFETY: the allocation has the layout of `capacity` elements and no other owner. Its
            // first `len` elements are initialised, and any bytes are a valid `T`.
            return unsafe { Vec::from_raw_parts(start.cast().as_ptr(), len, capacity) };
        }
        // A box comes back in registers, so the common case does not go through memory either.
        let mut span = self;
        mem::take(&mut span).copy_to_box().into_vec()
    }

    #[inline(never)]
    fn copy_to_box<T: Plain>(self) -> Box<[T]> {
        let len = self.len() / T::INFO.size;
        let mut copy = vec![zeroed::<T>(); len];
        bytes_of_mut(&mut copy).copy_from_slice(&self[..len * size_of::<T>()]);
        copy.into_boxed_slice()
    }
}

impl<T: Plain> From<Vec<T>> for Span {
    #[inline]
    fn from(vec: Vec<T>) -> Self {
        let size = vec.capacity() * T::INFO.size;
        if size == 0 {
            return Self::default();
        }
        let mut vec = ManuallyDrop::new(vec);
        let len = size_of_val(&vec[..]);
        // SAFETY: a `Vec` with capacity owns a non-null allocation of exactly this layout, which
        // passes to the keeper. `T` has no padding, so `len` bytes are initialised.
        unsafe {
            let start = NonNull::new_unchecked(vec.as_mut_ptr()).cast();
            let layout = Layout::from_size_align_unchecked(size, align_of::<T>());
            Self::from_parts(
                start,
                len,
                Keeper::Heap(Allocation { start, layout, initialised: len }),
            )
        }
    }
}
