//! Buffers that many may read and none may write.

use std::marker::PhantomData;
use std::ops::{Deref, Range, RangeBounds};
use std::sync::Arc;
use std::{fmt, slice};

use crate::{Buf, Place, Plain, RawBuf, Span, elements_of};

/// A shared, read-only part of a span.
#[derive(Clone, Debug)]
pub struct View {
    whole: Arc<Span>,
    range: Range<usize>,
}

impl View {
    /// Part of this view. Panics as slicing does.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let len = self[range.clone()].len();
        let start = self.range.start + range.start;
        Self { whole: self.whole.clone(), range: start..start + len }
    }

    /// The whole span, if this is the last view of it.
    pub fn thaw(self) -> Result<Span, Self> {
        Arc::try_unwrap(self.whole).map_err(|whole| Self { whole, range: self.range })
    }

    pub(crate) fn place(&self) -> Option<Place<'_>> {
        self.whole.place().map(|place| Place { offset: place.offset + self.range.start, ..place })
    }

    pub(crate) fn is_loan(&self) -> bool {
        self.whole.is_loan()
    }
}

impl From<Span> for View {
    fn from(span: Span) -> Self {
        Self { range: 0..span.len(), whole: Arc::new(span) }
    }
}

impl Deref for View {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.whole[self.range.clone()]
    }
}

/// A [`Buf`], or part of one, that can be read while it is sent to many ranks.
///
/// Clones and slices share the memory. When only one is left, [`Frozen::thaw`] makes the buffer
/// writable again.
#[derive(Clone)]
pub struct Frozen<T> {
    view: View,
    element: PhantomData<T>,
}

impl<T: Plain> Frozen<T> {
    /// Shares some of the elements.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds, as slicing does.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Self {
        let part = &self[(range.start_bound().cloned(), range.end_bound().cloned())];
        let start = part.as_ptr().addr() - self.as_ptr().addr();
        Self::from_view(self.view.slice(start..start + size_of_val(part)))
    }

    /// Returns the whole buffer that was frozen, or `self` while a clone, a slice or a send of it
    /// still exists.
    pub fn thaw(self) -> Result<Buf<T>, Self> {
        self.view.thaw().map(Buf::from_span).map_err(Self::from_view)
    }
}

/// What only the library does with a [`Frozen`]. Programs cannot name this trait.
pub trait RawFrozen {
    /// The view must be aligned for the elements, or the buffer appears empty.
    fn from_view(view: View) -> Self;
    /// Its bytes.
    fn into_view(self) -> View;
}

impl<T: Plain> RawFrozen for Frozen<T> {
    fn from_view(view: View) -> Self {
        Self { view, element: PhantomData }
    }

    fn into_view(self) -> View {
        self.view
    }
}

impl<T: Plain> Deref for Frozen<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        elements_of(&self.view)
    }
}

impl<T: Plain> AsRef<[T]> for Frozen<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<'a, T: Plain> IntoIterator for &'a Frozen<T> {
    type Item = &'a T;
    type IntoIter = slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T: Plain + fmt::Debug> fmt::Debug for Frozen<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}
