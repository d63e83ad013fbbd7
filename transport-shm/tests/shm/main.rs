//! What is particular to shared memory, and the suite that every transport passes.

mod gifts;
mod rank;
mod traffic;
