//! The bytes of an outgoing message, however they are held.

use std::ops::Deref;

use crate::{Lent, Place, Span, View};

/// Bytes that stay put and unchanged for as long as this value lives.
#[derive(Debug)]
pub enum Payload {
    /// A buffer that its owner wants back.
    Owned(Span),
    /// Part of a frozen buffer.
    Shared(View),
    /// A borrowed slice.
    Lent(Lent),
}

impl Payload {
    /// Where the bytes lie, if a transport could reach them there.
    pub fn place(&self) -> Option<Place<'_>> {
        match self {
            Self::Owned(span) => span.place(),
            Self::Shared(view) => view.place(),
            Self::Lent(lent) => Place::of(lent),
        }
    }

    /// Whether the bytes are borrowed, and must be let go before their owner returns.
    pub fn is_loan(&self) -> bool {
        match self {
            Self::Owned(span) => span.is_loan(),
            Self::Shared(view) => view.is_loan(),
            Self::Lent(_) => true,
        }
    }
}

impl Default for Payload {
    #[inline]
    fn default() -> Self {
        Self::Owned(Span::default())
    }
}

impl Deref for Payload {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Owned(span) => span,
            Self::Shared(view) => view,
            Self::Lent(lent) => lent,
        }
    }
}
