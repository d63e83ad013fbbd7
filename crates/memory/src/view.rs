//! Bytes that many may read and none may write.

use std::any::Any;
use std::fmt;
use std::ops::{Deref, Range};
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::{Place, Plain, Span, bytes_of};

/// A shared, read-only part of a span, or of what some owner holds.
#[derive(Clone, Debug)]
pub struct View {
    whole: Arc<Whole>,
    range: Range<usize>,
    /// What it thaws to, if that is not the whole.
    buffer: Option<Range<usize>>,
}

#[derive(Debug)]
enum Whole {
    Span(Span),
    Owned(Owned),
}

/// One of the program's own values, which stays borrowed from its one `as_ref` until it is dropped.
struct Owned {
    bytes: NonNull<[u8]>,
    /// Moving a `Box` would claim that nothing else points into it. An `Arc` makes no such claim.
    owner: AssertUnwindSafe<Arc<dyn Any + Send + Sync>>,
}

// SAFETY: the pointer stands for a `&[u8]`, and the owner is `Send` and `Sync`.
unsafe impl Send for Owned {}
// SAFETY: as above.
unsafe impl Sync for Owned {}

impl View {
    /// The elements of `owner`. It is asked for them once, so it cannot change its answer.
    pub fn of_owner<T: Plain>(owner: impl AsRef<[T]> + Send + Sync + 'static) -> Self {
        // It moves first, as its elements may be inside it.
        let owner = Arc::new(owner);
        let bytes = NonNull::from(bytes_of((*owner).as_ref()));
        let whole = Whole::Owned(Owned { bytes, owner: AssertUnwindSafe(owner) });
        Self { range: 0..bytes.len(), whole: Arc::new(whole), buffer: None }
    }

    /// The owner, if there is one of this type.
    pub fn owner<O: Any>(&self) -> Option<&O> {
        if let Whole::Owned(owned) = &*self.whole { owned.owner.0.downcast_ref() } else { None }
    }

    /// Whether dropping it may run the program's code.
    pub fn has_owner(&self) -> bool {
        matches!(*self.whole, Whole::Owned(_))
    }

    /// Part of this view. Panics as slicing does.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let len = self[range.clone()].len();
        let start = self.range.start + range.start;
        Self { range: start..start + len, ..self.clone() }
    }

    /// As [`View::slice`], but the part is a buffer of its own, and thaws to no more than itself.
    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        let part = self.slice(range);
        Self { buffer: Some(part.range.clone()), ..part }
    }

    /// The whole buffer, if this is the last view of its span.
    pub fn thaw(mut self) -> Result<Span, Self> {
        let Some(Whole::Span(span)) = Arc::get_mut(&mut self.whole) else { return Err(self) };
        let Some(buffer) = self.buffer else { return Ok(std::mem::take(span)) };
        span.set_len(buffer.end);
        Ok(span.split_off(buffer.start))
    }

    pub(crate) fn place(&self) -> Option<Place<'_>> {
        let Whole::Span(span) = &*self.whole else { return Place::of(self) };
        span.place().map(|place| Place { offset: place.offset + self.range.start, ..place })
    }

    pub(crate) fn is_loan(&self) -> bool {
        matches!(&*self.whole, Whole::Span(span) if span.is_loan())
    }
}

impl From<Span> for View {
    fn from(span: Span) -> Self {
        Self { range: 0..span.len(), whole: Arc::new(Whole::Span(span)), buffer: None }
    }
}

impl Deref for View {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let whole: &[u8] = match &*self.whole {
            Whole::Span(span) => span,
            // SAFETY: the owner lent these bytes for as long as it is only shared and stays where it
            // is, and both hold until this is dropped.
            Whole::Owned(owned) => unsafe { owned.bytes.as_ref() },
        };
        &whole[self.range.clone()]
    }
}

impl fmt::Debug for Owned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Owned({} bytes)", self.bytes.len())
    }
}
