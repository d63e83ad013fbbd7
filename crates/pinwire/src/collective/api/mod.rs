//! The collectives as programs call them.

mod checks;
mod groups;
mod moves;
mod reductions;
mod started;
mod stored;
mod values;
mod varying;
mod windows;

use std::mem;

use pinwire_memory::{RawBuf, Span, bytes_of_mut, lend_mut};

use crate::{Buf, Plain};

/// Elements that a blocking collective works on in place: a slice, an array, a `Vec` or a [`Buf`].
///
/// Ranks on one host work straight on each other's `Buf`s, so pass `&mut buf` and not `&mut buf[..]`.
pub trait InPlace: sealed::Lends {
    /// The type of the elements.
    type Element: Plain;
}

mod sealed {
    pub(crate) trait Lends {
        fn with_span<R>(&mut self, body: impl FnOnce(&mut super::Span) -> R) -> R;
    }
}

macro_rules! borrowed {
    ($($Type:ty $(, $N:ident)?;)*) => {$(
        impl<T: Plain $(, const $N: usize)?> InPlace for $Type {
            type Element = T;
        }

        impl<T: Plain $(, const $N: usize)?> sealed::Lends for $Type {
            #[inline]
            fn with_span<R>(&mut self, body: impl FnOnce(&mut Span) -> R) -> R {
                lend_mut(bytes_of_mut(&mut self[..]), |mut span| body(&mut span))
            }
        }
    )*};
}

borrowed! {
    [T];
    [T; N], N;
    Vec<T>;
    Box<[T]>;
}

impl<T: Plain> InPlace for Buf<T> {
    type Element = T;
}

impl<T: Plain> sealed::Lends for Buf<T> {
    #[inline]
    fn with_span<R>(&mut self, body: impl FnOnce(&mut Span) -> R) -> R {
        let mut span = mem::take(self).into_span();
        let result = body(&mut span);
        *self = Self::from_span(span);
        result
    }
}

impl<D: InPlace + ?Sized> InPlace for &mut D {
    type Element = D::Element;
}

impl<D: InPlace + ?Sized> sealed::Lends for &mut D {
    #[inline]
    fn with_span<R>(&mut self, body: impl FnOnce(&mut Span) -> R) -> R {
        D::with_span(self, body)
    }
}

/// The operator of a collective that reduces nothing.
fn no_fold(_: &mut [u8], _: &[u8]) {}
