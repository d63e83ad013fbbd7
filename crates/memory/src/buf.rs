//! The typed buffer that programs own.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::{fmt, io, slice};

use crate::{Frozen, Plain, Pool, RawFrozen, Span, elements_of, elements_of_mut};

/// Elements in memory that a NIC can read and a rank on the same host can map, so that large
/// messages need no staging copy. It derefs to `[T]`.
///
/// A buffer has one owner at a time. Starting an operation moves it, and completion returns it.
pub struct Buf<T> {
    span: Span,
    element: PhantomData<T>,
}

impl<T: Plain> Buf<T> {
    /// Keeps the first `at` elements and returns the rest, without a copy.
    ///
    /// # Panics
    ///
    /// If `at` is greater than the length.
    pub fn split_off(&mut self, at: usize) -> Self {
        assert!(at <= self.len(), "cannot split {} elements at {at}", self.len());
        Self::from_span(self.span.split_off(at * size_of::<T>()))
    }

    /// Undoes [`Buf::split_off`], without a copy. Gives `tail` back if it is not the piece that
    /// follows this one.
    pub fn rejoin(&mut self, tail: Self) -> Result<(), Self> {
        self.span.join(tail.span).map_err(Self::from_span)
    }

    /// Drops the elements past `len`.
    pub fn truncate(&mut self, len: usize) {
        self.span.set_len(len.min(self.len()) * size_of::<T>());
    }

    /// Changes the length, filling any new elements with `value`. The elements move if the buffer
    /// outgrows its block, to one with room to double. If no memory is to be had, the buffer is left
    /// as it was.
    pub fn resize(&mut self, len: usize, value: T) -> io::Result<()> {
        let old_len = self.len();
        // An empty span may be aligned for any type or none, so it never grows in place.
        if old_len == 0 || !self.span.set_len(Self::bytes_for(len)?) {
            // Room for as much again keeps the copying linear, but is not worth failing for.
            let roomy = Self::unzeroed(len.max(2 * old_len));
            let mut larger = roomy.or_else(|_| Self::unzeroed(len))?;
            larger.truncate(len);
            larger[..old_len].copy_from_slice(self);
            *self = larger;
        }
        self[old_len.min(len)..].fill(value);
        Ok(())
    }

    /// Makes the buffer read-only and shareable, without a copy.
    pub fn freeze(self) -> Frozen<T> {
        Frozen::from_view(self.span.into())
    }

    /// The elements as a `Vec`. A buffer that `Group::register` made gives that allocation back, no
    /// longer pinned. Any other is copied, and so is one that has been split and not rejoined.
    pub fn into_vec(mut self) -> Vec<T> {
        self.span.disown();
        self.span.into_vec()
    }

    fn bytes_for(len: usize) -> io::Result<usize> {
        const { assert!(align_of::<T>() <= Pool::MAX_ALIGN, "a Buf aligns to 4096 at most") };
        len.checked_mul(T::INFO.size).ok_or_else(|| io::ErrorKind::OutOfMemory.into())
    }
}

/// What only the library does with a [`Buf`]. Programs cannot name this trait.
pub trait RawBuf<T>: Sized {
    /// `len` zeroed elements.
    fn zeroed(len: usize) -> io::Result<Self>;
    /// `len` elements of whatever the block last held.
    fn unzeroed(len: usize) -> io::Result<Self>;
    /// These elements.
    fn collect(items: impl IntoIterator<Item = T>) -> io::Result<Self>;
    /// The span must be aligned for `T`, or the buffer appears empty.
    fn from_span(span: Span) -> Self;
    /// Its bytes.
    fn into_span(self) -> Span;
}

impl<T: Plain> RawBuf<T> for Buf<T> {
    #[inline]
    fn zeroed(len: usize) -> io::Result<Self> {
        Pool::global().alloc_zeroed(Self::bytes_for(len)?).map(Self::from_span)
    }

    #[inline]
    fn unzeroed(len: usize) -> io::Result<Self> {
        Pool::global().alloc(Self::bytes_for(len)?).map(Self::from_span)
    }

    fn collect(items: impl IntoIterator<Item = T>) -> io::Result<Self> {
        let items = items.into_iter();
        let mut buf = Self::unzeroed(items.size_hint().0)?;
        let mut len = 0;
        for item in items {
            match buf.get_mut(len) {
                Some(slot) => *slot = item,
                None => buf.resize(2 * len + 1, item)?,
            }
            len += 1;
        }
        buf.truncate(len);
        Ok(buf)
    }

    #[inline]
    fn from_span(span: Span) -> Self {
        Self { span, element: PhantomData }
    }

    #[inline]
    fn into_span(self) -> Span {
        self.span
    }
}

impl<T: Plain> Default for Buf<T> {
    fn default() -> Self {
        Self::from_span(Span::default())
    }
}

/// Like `Vec`, this panics when no memory is to be had. `Group::alloc_from` returns an error.
impl<T: Plain> FromIterator<T> for Buf<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::collect(items).unwrap_or_else(no_memory)
    }
}

fn no_memory<T>(error: io::Error) -> T {
    panic!("cannot allocate a Buf: {error}")
}

/// The copy is in the pool. Like `Vec`, this panics when no memory is to be had.
impl<T: Plain> Clone for Buf<T> {
    fn clone(&self) -> Self {
        let mut copy = Self::unzeroed(self.len()).unwrap_or_else(no_memory);
        copy.copy_from_slice(self);
        copy
    }
}

impl<T: Plain> From<Buf<T>> for Vec<T> {
    fn from(buf: Buf<T>) -> Self {
        buf.into_vec()
    }
}

impl<T: Plain + PartialEq, Other: AsRef<[T]> + ?Sized> PartialEq<Other> for Buf<T> {
    fn eq(&self, other: &Other) -> bool {
        self[..] == *other.as_ref()
    }
}

impl<T: Plain + Eq> Eq for Buf<T> {}

impl<T: Plain> Deref for Buf<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        elements_of(&self.span)
    }
}

impl<T: Plain> DerefMut for Buf<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        elements_of_mut(&mut self.span)
    }
}

impl<T: Plain> AsRef<[T]> for Buf<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Plain> AsMut<[T]> for Buf<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<'a, T: Plain> IntoIterator for &'a Buf<T> {
    type Item = &'a T;
    type IntoIter = slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, T: Plain> IntoIterator for &'a mut Buf<T> {
    type Item = &'a mut T;
    type IntoIter = slice::IterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

impl<T: Plain + fmt::Debug> fmt::Debug for Buf<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}
