//! The algorithms that ship, over real engines on a simulated fabric.

mod case;
mod cluster;
mod counts;
mod failures;
mod reference;
mod varying;
