//! The owned buffers that non-blocking operations take and give back.

use pinwire_memory::{Payload, RawBuf, RawFrozen, Span, bytes_of};

use crate::{Buf, Frozen, Plain};

/// A buffer that a send can own: a [`Buf`], a [`Frozen`] or a `Vec`.
pub trait Buffer: sealed::Source + Send + Sync + 'static {
    /// The type of its elements.
    type Element: Plain;
}

/// A buffer that a receive can own: a [`Buf`] or a `Vec`.
pub trait BufferMut: Buffer + sealed::Destination {}

impl<T: Plain> Buffer for Buf<T> {
    type Element = T;
}

impl<T: Plain> Buffer for Vec<T> {
    type Element = T;
}

impl<T: Plain> Buffer for Frozen<T> {
    type Element = T;
}

impl<T: Plain> BufferMut for Buf<T> {}
impl<T: Plain> BufferMut for Vec<T> {}

pub(crate) mod sealed {
    use super::{Payload, Span};

    pub(crate) trait Source: Sized {
        fn bytes(&self) -> &[u8];
        fn into_payload(self) -> Payload;
        /// Undoes `into_payload`.
        fn from_payload(payload: Payload) -> Self;
    }

    pub(crate) trait Destination: Sized {
        fn bytes(&self) -> &[u8];
        fn into_span(self) -> Span;
        fn from_span(span: Span) -> Self;
    }
}

/// A buffer that is to become a span.
pub(crate) struct Room<B>(pub(crate) B);

impl<B: BufferMut> From<Room<B>> for Span {
    #[inline(always)]
    fn from(room: Room<B>) -> Self {
        room.0.into_span()
    }
}

impl<B: sealed::Destination> sealed::Source for B {
    #[inline]
    fn bytes(&self) -> &[u8] {
        sealed::Destination::bytes(self)
    }

    #[inline]
    fn into_payload(self) -> Payload {
        Payload::Owned(self.into_span())
    }

    #[inline]
    fn from_payload(payload: Payload) -> Self {
        Self::from_span(if let Payload::Owned(span) = payload { span } else { Span::default() })
    }
}

impl<T: Plain> sealed::Source for Frozen<T> {
    #[inline]
    fn bytes(&self) -> &[u8] {
        bytes_of(self)
    }

    fn into_payload(self) -> Payload {
        Payload::Shared(self.into_view())
    }

    fn from_payload(payload: Payload) -> Self {
        Self::from_view(if let Payload::Shared(view) = payload {
            view
        } else {
            Span::default().into()
        })
    }
}

impl<T: Plain> sealed::Destination for Buf<T> {
    #[inline]
    fn bytes(&self) -> &[u8] {
        bytes_of(self)
    }

    #[inline]
    fn into_span(self) -> Span {
        RawBuf::into_span(self)
    }

    #[inline]
    fn from_span(span: Span) -> Self {
        RawBuf::from_span(span)
    }
}

impl<T: Plain> sealed::Destination for Vec<T> {
    #[inline]
    fn bytes(&self) -> &[u8] {
        bytes_of(self)
    }

    #[inline]
    fn into_span(self) -> Span {
        self.into()
    }

    #[inline]
    fn from_span(span: Span) -> Self {
        span.into_vec()
    }
}
