//! Buffers that many may read and none may write.

use std::marker::PhantomData;
use std::ops::{Deref, RangeBounds};
use std::{fmt, slice};

use crate::{Buf, Plain, RawBuf, Span, View, elements_of};

/// Elements that can be read while they are sent to many ranks: those of a [`Buf`], or of any owner.
///
/// Clones and slices share the memory. When only one is left, [`Frozen::thaw`] makes a `Buf`
/// writable again.
///
/// As a field of a serde value, one of 32 KiB or more travels beside the value with no copy into it.
/// In any other serde format it is a sequence.
#[derive(Clone)]
pub struct Frozen<T> {
    view: View,
    element: PhantomData<T>,
}

impl<T: Plain> Frozen<T> {
    /// Shares the elements of `owner`, such as a `Bytes` or a mapped file, where they lie.
    ///
    /// `as_ref` is called once. The owner is dropped after the last clone, slice and send. If that
    /// send's request was dropped, this happens on the library's own thread or inside any later call, so
    /// the destructor must not take a lock that is held around such calls.
    pub fn from_owner(owner: impl AsRef<[T]> + Send + Sync + 'static) -> Self {
        Self::from_view(View::of_owner(owner))
    }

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
    /// still exists. One that is [from an owner](Self::from_owner) never thaws.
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

impl<T: Plain> Default for Frozen<T> {
    fn default() -> Self {
        Self::from_view(Span::default().into())
    }
}

impl<T: Plain> From<Buf<T>> for Frozen<T> {
    fn from(buf: Buf<T>) -> Self {
        buf.freeze()
    }
}

impl<T: Plain> From<Vec<T>> for Frozen<T> {
    fn from(vec: Vec<T>) -> Self {
        Self::from_view(Span::from(vec).into())
    }
}

impl<T: Plain + PartialEq, Other: AsRef<[T]> + ?Sized> PartialEq<Other> for Frozen<T> {
    fn eq(&self, other: &Other) -> bool {
        self[..] == *other.as_ref()
    }
}

impl<T: Plain + Eq> Eq for Frozen<T> {}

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
