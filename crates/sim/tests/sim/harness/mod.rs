//! Runs programs on real engines, and holds each engine to a model after every call.
//!
//! A `program` is a series of actions, which a `job` hands to each `rank`. A `tap` under the engine
//! tells the `model` what has arrived, and the `ledger` follows each message from end to end.

mod ending;
mod job;
mod ledger;
mod model;
mod program;
mod rank;
mod receiving;
mod sending;
mod tap;

pub(crate) use job::{Job, Setup};
pub(crate) use ledger::Letter;
pub(crate) use program::{Action, Holding, Mishap, Way};
