//! The operators of reductions.

use std::ops::{Add, BitAnd as _, BitOr as _, BitXor as _, Mul};

use pinwire_memory::{Located, combine_into, elements_of, elements_of_mut};

pub(super) use self::sealed::Operation;
use self::sealed::{Extreme, Named, Reduces};
use crate::Plain;

/// An operator that reduces elements of type `T`. Each also applies to arrays, element by element.
///
/// | Operator | Types |
/// |---|---|
/// | [`Sum`], [`Product`] | integers, floats, complex numbers |
/// | [`Min`], [`Max`] | integers, floats, and [`Located`] ones |
/// | [`BitAnd`], [`BitOr`], [`BitXor`] | integers |
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an operator on `{T}`",
    note = "to reduce with a closure, use the method whose name ends in `_with`"
)]
pub trait Operator<T: Plain>: Reduces<T> + Copy + Send + 'static {}

impl<T: Plain, O: Reduces<T> + Copy + Send + 'static> Operator<T> for O {}

mod sealed {
    /// Names an operator to the other ranks.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Operation {
        Sum,
        Product,
        Min,
        Max,
        BitAnd,
        BitOr,
        BitXor,
        Closure,
    }

    pub trait Named {
        const OPERATION: Operation;
    }

    pub trait Reduces<T>: Named {
        const IDENTITY: T;

        fn fold(left: &mut [T], right: &[T]);
    }

    /// An operator that picks one of its operands.
    pub trait Extreme<T>: Reduces<T> {
        fn beats(challenger: T, holder: T) -> bool;
    }
}

macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name;

        impl Named for $name {
            const OPERATION: Operation = Operation::$name;
        }

        impl<T: Plain, const N: usize> Reduces<[T; N]> for $name
        where
            Self: Reduces<T>,
        {
            const IDENTITY: [T; N] = [<Self as Reduces<T>>::IDENTITY; N];

            #[inline]
            fn fold(left: &mut [[T; N]], right: &[[T; N]]) {
                <Self as Reduces<T>>::fold(left.as_flattened_mut(), right.as_flattened());
            }
        }
    )*};
}

operators! {
    /// Adds. Integers wrap.
    Sum
    /// Multiplies. Integers wrap.
    Product
    /// Keeps the least, or a NaN if there is one.
    Min
    /// Keeps the greatest, or a NaN if there is one.
    Max
    /// Keeps the bits that are set on every rank.
    BitAnd
    /// Keeps the bits that are set on any rank.
    BitOr
    /// Keeps the bits that are set on an odd number of ranks.
    BitXor
}

macro_rules! reduces {
    ($operator:ident, $T:ty, $identity:expr, $combine:expr) => {
        impl Reduces<$T> for $operator {
            const IDENTITY: $T = $identity;

            #[inline]
            fn fold(left: &mut [$T], right: &[$T]) {
                combine_into(left, right, $combine);
            }
        }
    };
}

macro_rules! extreme {
    ($operator:ident, $T:ty, $identity:expr, $beats:expr) => {
        reduces!($operator, $T, $identity, |a, b| if Self::beats(b, a) { b } else { a });

        impl Extreme<$T> for $operator {
            #[inline]
            fn beats(challenger: $T, holder: $T) -> bool {
                $beats(challenger, holder)
            }
        }
    };
}

macro_rules! integers {
    ($($T:ty)*) => {$(
        reduces!(Sum, $T, 0, <$T>::wrapping_add);
        reduces!(Product, $T, 1, <$T>::wrapping_mul);
        reduces!(BitAnd, $T, !0, <$T>::bitand);
        reduces!(BitOr, $T, 0, <$T>::bitor);
        reduces!(BitXor, $T, 0, <$T>::bitxor);
        extreme!(Min, $T, <$T>::MAX, |a, b| a < b);
        extreme!(Max, $T, <$T>::MIN, |a, b| a > b);
    )*};
}

integers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

macro_rules! float_extremes {
    ($($T:ty),*) => {$(
        extreme!(Min, $T, <$T>::INFINITY, |a: $T, b: $T| a < b || a.is_nan() && !b.is_nan());
        extreme!(Max, $T, <$T>::NEG_INFINITY, |a: $T, b: $T| a > b || a.is_nan() && !b.is_nan());
    )*};
}

float_extremes!(f32, f64);

/// Arithmetic whose NaN has the same bits on every CPU.
macro_rules! canonical {
    ($T:ty, $combine:expr) => {
        |a: $T, b: $T| Some($combine(a, b)).filter(|result| !result.is_nan()).unwrap_or(<$T>::NAN)
    };
}

reduces!(Sum, f32, 0.0, canonical!(f32, Add::add));
reduces!(Sum, f64, 0.0, canonical!(f64, Add::add));
reduces!(Product, f32, 1.0, canonical!(f32, Mul::mul));
reduces!(Product, f64, 1.0, canonical!(f64, Mul::mul));

macro_rules! located {
    ($($operator:ident)*) => {$(
        impl<T: Plain> Reduces<Located<T>> for $operator
        where
            Self: Extreme<T>,
        {
            const IDENTITY: Located<T> = Located::new(<Self as Reduces<T>>::IDENTITY, usize::MAX);

            fn fold(left: &mut [Located<T>], right: &[Located<T>]) {
                combine_into(left, right, |a, b| {
                    let is_tie = !Self::beats(a.value(), b.value());
                    let wins = is_tie && b.location() < a.location();
                    if wins || Self::beats(b.value(), a.value()) { b } else { a }
                });
            }
        }
    )*};
}

located!(Min Max);

/// An operator or a closure, as algorithms call it.
pub(super) struct Reducer<F> {
    pub(super) operation: Operation,
    pub(super) fold: F,
}

#[inline]
pub(super) fn by_operator<T: Plain, O: Operator<T>>(_: O) -> Reducer<impl FnMut(&mut [u8], &[u8])> {
    let fold = |left: &mut [u8], right: &[u8]| O::fold(elements_of_mut(left), elements_of(right));
    Reducer { operation: O::OPERATION, fold }
}

#[inline]
pub(super) fn by_closure<T: Plain>(
    mut combine: impl FnMut(T, T) -> T,
) -> Reducer<impl FnMut(&mut [u8], &[u8])> {
    let fold = move |left: &mut [u8], right: &[u8]| {
        combine_into(elements_of_mut(left), elements_of(right), &mut combine);
    };
    Reducer { operation: Operation::Closure, fold }
}

pub(super) fn identity<T: Plain, O: Operator<T>>(_: O) -> T {
    O::IDENTITY
}
