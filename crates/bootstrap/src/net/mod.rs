//! Sockets that have proved which job and rank they belong to.
//!
//! A [`Door`] answers and a [`Dial`] calls. Neither ever blocks, so one thread drives any number of
//! them through a [`Watch`], and a stranger who stalls holds up nobody.

mod address;
mod dial;
mod door;
mod interfaces;
mod link_local;
mod proof;
pub(crate) mod speed;
mod stream;
mod watch;

pub(crate) use address::{Address, listen_in_range};
pub(crate) use dial::{Dial, Failure, Reason};
pub(crate) use door::{Caller, Door};
pub use interfaces::{Interface, InterfaceFilter, interfaces};
pub(crate) use link_local::LinkLocal;
pub(crate) use proof::{Id, Key, Purpose, Request, Verdict, WIRE_VERSION, random};
use stream::Inbox;
pub(crate) use stream::{Stream, send_small};
pub(crate) use watch::{Ready, Watch};
