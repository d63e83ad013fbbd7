//! Operations that every rank of a group makes together.
//!
//! A method in `api` describes itself as a `Signature` and becomes a `Call`. The call opens with the
//! `agreement` round, which is all that a small collective needs, and goes on to an `algorithm`.
//! Algorithms are `async` and written once: `blocking` runs one in place, a `task` runs it on
//! whichever thread drives the engine, and the tests run it on a simulated fabric.

mod agreement;
mod algorithm;
mod api;
mod blocking;
mod call;
mod deal;
mod direct;
mod disagreement;
mod failure;
mod layout;
mod live;
mod operator;
mod parts;
mod signature;
mod state;
mod task;
#[cfg(test)]
mod tests;
mod transfer;

pub use self::api::InPlace;
pub(crate) use self::failure::explain;
pub use self::operator::{BitAnd, BitOr, BitXor, Max, Min, Operator, Product, Sum};
pub(crate) use self::state::CollectiveState;
pub(crate) use self::task::{Base, Running, Tasks};
