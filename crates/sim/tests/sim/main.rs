//! The simulated fabric, and the engine on top of it.

mod fabric;
