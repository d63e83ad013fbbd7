//! Point-to-point messaging, through the public API, on every transport.

#![deny(unsafe_code)]

#[macro_use]
mod harness;

mod buffers;
mod chaos;
mod closing;
mod costly;
mod costs;
mod errors;
mod flow;
mod futures;
mod growth;
mod matching;
mod progress;
mod races;
mod requests;
mod rules;
mod sending;
mod shrinking;
mod sizes;
mod synchronous;
mod values;
mod ways;
