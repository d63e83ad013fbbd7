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
mod matching;
mod progress;
mod races;
mod requests;
mod rules;
mod sending;
mod sizes;
mod values;
mod ways;
