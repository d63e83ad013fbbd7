//! The protocol behind `pinwire`. Internal: nothing here is a stable interface.
//!
//! An [`Engine`] does no I/O of its own and reads no clock, so a simulator can run it. A [`Driver`]
//! shares one between threads and makes it wait.
//!
//! One message passes through these modules in order: `send` (a request begins), `output` (its
//! envelope and bytes leave, as `credit` allows), `wire`, `arrival` (the frame comes in),
//! `matching`, and `delivery` (its bytes reach the `receive`). `direct` is the short cut for small
//! messages. `cancel`, `departure` and `revocation` end things early, `shrink` finds a group's
//! survivors, and `guest` lets go of peers from outside the job.

#![forbid(unsafe_code)]

mod arrival;
mod cancel;
mod credit;
mod delivery;
mod departure;
mod direct;
mod engine;
mod envelope;
mod fault;
mod guest;
mod matching;
mod message;
mod output;
mod peer;
mod progress;
mod receive;
pub mod remote;
mod revocation;
mod send;
mod shrink;
mod storage;
pub mod transport;
#[doc(hidden)]
pub mod wire;

pub use cancel::Cancellation;
pub use credit::BudgetUse;
pub use departure::Departures;
pub use direct::Direct;
pub use engine::{Config, Engine, Op};
pub use envelope::{Address, Arrived, Context, Envelope, Errand, Filter, Tag};
pub use fault::{Departure, Fault, SentType};
pub use message::MessageId;
pub use peer::Counters;
pub use progress::{Alarm, Driver, Patience, Policy, Spin, Step};
pub use receive::{ReceiveId, Received, Target};
pub use revocation::Revocation;
pub use send::{Obstacle, SendId, SendMode};
pub use shrink::{Plan, Verdict};
pub use transport::PeerId;
