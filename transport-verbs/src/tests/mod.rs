//! The tests are inside the crate so that those on the model run without libibverbs.

#[cfg(feature = "verbs")]
mod rig;
#[cfg(feature = "verbs")]
mod verbs;
