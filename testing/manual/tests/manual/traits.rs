//! The traits that the compiler infers or a macro gives, which no listing shows. Losing one fails to
//! compile.

use std::fmt::Debug;
use std::marker::PhantomPinned;

use pinwire::*;

const fn is_shareable<T: Send + Sync>() {}
const fn is_sendable<T: Send + Unpin>() {}
const fn is_marker<T: Copy + Debug + Default>() {}

const fn are_arithmetic<T: Plain>()
where
    Sum: Operator<T> + Operator<[T; 2]>,
    Product: Operator<T>,
    Min: Operator<T> + Operator<Located<T>>,
    Max: Operator<T> + Operator<Located<T>>,
{
}

const fn are_bitwise<T: Plain>()
where
    BitAnd: Operator<T>,
    BitOr: Operator<T>,
    BitXor: Operator<T>,
{
}

const _: () = {
    is_shareable::<(Group, Builder, Error, Listener, Claim, Window<u64>, Buf<u8>, Frozen<u8>)>();
    is_shareable::<(Sender<'_>, Receiver<'_>, Exchange<'_>, Tag<*const u8>)>();
    is_sendable::<(Request<Buf<u8>>, Request<PhantomPinned>, Arena<u8>)>();
    is_marker::<(Sum, Product, Min, Max, BitAnd, BitOr, BitXor)>();
    are_arithmetic::<f64>();
    are_arithmetic::<u64>();
    are_bitwise::<u64>();
};
