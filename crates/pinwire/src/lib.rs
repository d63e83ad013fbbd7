//! Typed message passing over RDMA verbs, shared memory and TCP.

#![forbid(unsafe_code)]

mod error;
mod group;
mod startup;

pub use error::{Error, ErrorKind};
pub use group::Group;
pub use startup::{Builder, Transport, init, local};
