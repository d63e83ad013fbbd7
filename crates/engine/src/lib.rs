//! The protocol behind `pinwire`. Internal: nothing here is a stable interface.

#![forbid(unsafe_code)]

pub mod transport;
