//! Runs an engine in a process. Internal: nothing here is a stable interface.

#![forbid(unsafe_code)]

mod driver;

pub use driver::{Alarm, Driver, Locked, Patience, Policy, Spin, Step, yield_to_runtime};
