//! The TCP transport. Internal to `pinwire`: nothing here is a stable interface.
//!
//! Every socket is in one epoll, which is also what a waiting thread sleeps on. The sockets that
//! spoke last are *hot*: a poll reads them directly, which saves a system call for each message.

#![forbid(unsafe_code)]

mod input;
mod link;
mod output;
mod tcp;
mod wire;

pub use tcp::Tcp;
