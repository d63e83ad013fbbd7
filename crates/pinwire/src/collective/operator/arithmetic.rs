//! What each operator does to each type of number.

use std::ops::{BitAnd as _, BitOr as _, BitXor as _};

use pinwire_memory::{Located, combine_into};

use super::sealed::{Extreme, Reduces};
use super::{BitAnd, BitOr, BitXor, Max, Min, Product, Sum};
use crate::Plain;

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

/// CPUs differ in the NaN that arithmetic gives, so one stands for all.
macro_rules! canonical {
    ($T:ty, $number:expr) => {
        Some($number).filter(|number| !number.is_nan()).unwrap_or(<$T>::NAN)
    };
}

reduces!(Sum, f32, 0.0, |a, b| canonical!(f32, a + b));
reduces!(Sum, f64, 0.0, |a, b| canonical!(f64, a + b));
reduces!(Product, f32, 1.0, |a, b| canonical!(f32, a * b));
reduces!(Product, f64, 1.0, |a, b| canonical!(f64, a * b));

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

#[cfg(feature = "half")]
mod halves {
    use half::slice::HalfFloatSliceExt;
    use half::{bf16, f16};

    use super::{Extreme, Max, Min, Product, Reduces, Sum, combine_into};

    /// Conversions are made a strip at a time, which lets them use vector instructions.
    const STRIP: usize = 256;

    /// An `f32` has more than twice their digits, so each result is the exact one rounded once.
    macro_rules! in_f32 {
        ($($operator:ident, $T:ty, $identity:ident;)*) => {$(
            impl Reduces<$T> for $operator {
                const IDENTITY: $T = <$T>::$identity;

                fn fold(left: &mut [$T], right: &[$T]) {
                    let (mut wide_left, mut wide_right) = ([0.0; STRIP], [0.0; STRIP]);
                    for (left, right) in left.chunks_mut(STRIP).zip(right.chunks(STRIP)) {
                        let (a, b) = (&mut wide_left[..left.len()], &mut wide_right[..left.len()]);
                        left.convert_to_f32_slice(a);
                        right.convert_to_f32_slice(b);
                        <Self as Reduces<f32>>::fold(a, b);
                        left.convert_from_f32_slice(a);
                    }
                }
            }
        )*};
    }

    in_f32! {
        Sum, f16, ZERO;
        Sum, bf16, ZERO;
        Product, f16, ONE;
        Product, bf16, ONE;
    }

    float_extremes!(f16, bf16);
}

#[cfg(feature = "num-complex")]
mod complex {
    use std::ops::{Add, Mul};

    use num_complex::Complex;

    use super::{Product, Reduces, Sum, combine_into};

    macro_rules! complex {
        ($($operator:ident, $T:ty, $identity:expr, $combine:expr;)*) => {$(
            reduces!($operator, Complex<$T>, Complex::new($identity, 0.0), |a, b| {
                let Complex { re, im }: Complex<$T> = $combine(a, b);
                Complex::new(canonical!($T, re), canonical!($T, im))
            });
        )*};
    }

    complex! {
        Sum, f32, 0.0, Add::add;
        Sum, f64, 0.0, Add::add;
        Product, f32, 1.0, Mul::mul;
        Product, f64, 1.0, Mul::mul;
    }
}
