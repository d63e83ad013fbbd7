//! Memory with one owner. Internal to `pinwire`: nothing here is a stable interface.
//!
//! A [`Pool`] cuts blocks from a few large [`Region`]s, which same-host peers can map and a NIC can
//! register. A [`Span`] is the sole right to some bytes, wherever they came from: a pool, a `Vec`,
//! a peer ([`Lease`]) or a borrowed slice ([`lend_mut`]). [`Buf`] is its typed, public face.

mod adopted;
mod arena;
mod beside;
mod buddy;
mod buf;
mod copy;
pub mod derive;
mod directory;
mod fork;
mod frozen;
mod heap;
mod lease;
mod limit;
mod loan;
mod located;
mod opaque;
mod pages;
mod payload;
mod plain;
mod pod;
#[cfg(feature = "poison")]
mod poison;
mod pool;
pub mod prefetch;
mod region;
mod sendable;
mod shelves;
mod simd;
mod slab;
mod span;
mod view;
mod words;

pub use arena::Arena;
pub use beside::Beside;
pub use buf::{Buf, RawBuf};
pub use copy::{LONGEST_VECTOR_COPY, copy_bytes, copy_claiming, copy_long};
pub use frozen::{Frozen, RawFrozen};
pub use lease::{Lease, Lender};
pub use limit::Limit;
pub use loan::{Lent, Loans, abort, lend, lend_mut};
pub use located::Located;
pub use opaque::LazyTypeInfo;
pub use pages::Pinned;
pub use payload::Payload;
pub use plain::{
    Fingerprint, Plain, TypeInfo, bytes_of, bytes_of_mut, elements_of, elements_of_mut, zeroed,
};
pub use pod::AsPlain;
pub use pool::Pool;
pub use region::{Holder, Place, Region, RegionId};
pub use sendable::Sendable;
pub use simd::combine_into;
pub use span::Span;
pub use view::View;
pub use words::Words;
