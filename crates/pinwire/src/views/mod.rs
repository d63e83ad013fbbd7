//! What the feature `ndarray` adds.

mod halo;
mod messages;
