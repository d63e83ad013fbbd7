//! Runs the `pinwire` command as a user would.

mod harness;
mod run;
mod soft_roce;
