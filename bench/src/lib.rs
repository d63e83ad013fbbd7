//! The microbenchmarks behind `pinwire bench`. Internal: nothing here is a stable interface.
//!
//! They use only the public API of `pinwire`. A [`Benchmark`] says what one round of work is, and
//! [`Plan::run`] warms it up, times it, checks what arrived and makes a [`Report`].

#![forbid(unsafe_code)]

mod batch;
mod benchmarks;
mod measure;
mod pattern;
mod plan;
mod report;

pub use batch::Buffers;
pub use benchmarks::{BENCHMARKS, Benchmark};
pub use plan::{MAX_SIZE, Plan};
pub use report::Report;
pub use report::units::size_text;
