//! Bump allocation for one task of fork-join code.

use std::cell::{Cell, RefCell};
use std::collections::LinkedList;
use std::ptr::NonNull;
use std::{fmt, io, slice};

use crate::{Buf, Plain, RawBuf, bytes_of_mut};

/// Large enough that every transport sends a chunk from where it lies.
const FIRST_CHUNK: usize = 64 << 10;
/// Chunks double up to this, which is half of the pool's smallest region.
const LARGEST_CHUNK: usize = 1 << 20;

/// Elements that one task builds, in chunks that are sent as [`Buf`]s with no copy.
///
/// Allocating moves a pointer, with no lock or atomic. Only a new chunk comes from the shared pool.
/// An arena can move to another thread but cannot be shared: [`fork`](Self::fork) a child for each
/// task, and [`join`](Self::join) it afterwards.
pub struct Arena<T> {
    chunks: RefCell<LinkedList<Buf<T>>>,
    /// The unused end of the last chunk.
    next: Cell<NonNull<T>>,
    room: Cell<usize>,
    /// The size of the next chunk, in bytes.
    growth: Cell<usize>,
}

// SAFETY: `next` points into a chunk that the arena owns.
unsafe impl<T: Plain> Send for Arena<T> {}

#[expect(clippy::mut_from_ref, reason = "each call returns elements that no other call has")]
impl<T: Plain> Arena<T> {
    /// An empty arena, which holds no memory.
    pub fn new() -> Self {
        Self {
            chunks: RefCell::default(),
            next: Cell::new(NonNull::dangling()),
            room: Cell::new(0),
            growth: Cell::new(FIRST_CHUNK),
        }
    }

    /// Appends `len` zeroed elements, all in one chunk.
    #[inline]
    pub fn alloc(&self, len: usize) -> io::Result<&mut [T]> {
        let elements = self.cut(len)?;
        bytes_of_mut(elements).fill(0);
        Ok(elements)
    }

    /// Appends one element.
    #[inline]
    pub fn push(&self, value: T) -> io::Result<&mut T> {
        let element = &mut self.cut(1)?[0];
        *element = value;
        Ok(element)
    }

    /// An empty child, for another task.
    pub fn fork(&self) -> Self {
        Self::new()
    }

    /// Appends all that `child` holds, in constant time. No element moves.
    pub fn join(&self, child: Self) {
        let mut theirs = child.chunks.into_inner();
        if !theirs.is_empty() {
            self.seal();
            self.chunks.borrow_mut().append(&mut theirs);
            self.next.set(child.next.get());
            self.room.set(child.room.get());
        }
    }

    /// All the elements, in the order appended. No chunk is empty, and each lives on by itself.
    pub fn into_chunks(self) -> impl ExactSizeIterator<Item = Buf<T>> + Send {
        self.seal();
        self.chunks.into_inner().into_iter()
    }

    #[inline]
    fn cut(&self, len: usize) -> io::Result<&mut [T]> {
        if len > self.room.get() {
            self.grow(len)?;
        }
        let start = self.next.get();
        self.room.set(self.room.get() - len);
        // SAFETY: the last chunk has `len` initialised elements at `start`, which are handed out
        // only now. Nothing else reads a chunk or frees it while `self` is borrowed.
        unsafe {
            self.next.set(start.add(len));
            Ok(slice::from_raw_parts_mut(start.as_ptr(), len))
        }
    }

    #[cold]
    fn grow(&self, len: usize) -> io::Result<()> {
        let mut chunk = Buf::unzeroed(len.max(self.growth.get() / size_of::<T>()))?;
        self.seal();
        self.growth.set(LARGEST_CHUNK.min(2 * self.growth.get()));
        self.room.set(chunk.len());
        self.next.set(NonNull::from(&mut chunk[..]).cast());
        self.chunks.borrow_mut().push_back(chunk);
        Ok(())
    }

    /// Cuts the last chunk down to what was used, without borrowing its elements.
    fn seal(&self) {
        if let Some(last) = self.chunks.borrow_mut().back_mut() {
            let mut span = std::mem::take(last).into_span();
            span.shorten_by(self.room.take() * size_of::<T>());
            *last = Buf::from_span(span);
        }
    }
}

impl<T: Plain> Default for Arena<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Arena<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arena").field("chunks", &self.chunks.borrow().len()).finish()
    }
}
