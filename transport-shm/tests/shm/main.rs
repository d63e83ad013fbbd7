//! What is particular to shared memory, and the suite that every transport passes.

mod conformance;
mod gifts;
mod handshake;
mod holdings;
mod processes;
mod rank;
mod traffic;
mod windows;
