//! The traits that the compiler infers, which no listing shows. Losing one fails to compile.

use std::marker::PhantomPinned;

use pinwire::*;

const fn is_shareable<T: Send + Sync>() {}
const fn is_sendable<T: Send + Unpin>() {}

const _: () = {
    is_shareable::<(Group, Builder, Error, Listener, Claim, Window<u64>, Buf<u8>, Frozen<u8>)>();
    is_shareable::<(Sender<'_>, Receiver<'_>, Exchange<'_>, Tag<*const u8>)>();
    is_sendable::<(Request<Buf<u8>>, Request<PhantomPinned>, Arena<u8>)>();
};
