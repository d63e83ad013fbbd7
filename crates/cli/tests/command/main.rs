//! Runs the `pinwire` command as a user would.

#[cfg(feature = "verbs")]
mod bad_network;
mod bench;
mod cast;
mod harness;
mod run;
mod soft_roce;
