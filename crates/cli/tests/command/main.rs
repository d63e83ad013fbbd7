//! Runs the `pinwire` command as a user would.

mod bench;
mod harness;
mod run;
mod soft_roce;
