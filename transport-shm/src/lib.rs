//! The transport between ranks on one host. Internal to `pinwire`: nothing here is a stable
//! interface.
//!
//! Two ranks share a ring each way, which carries everything in order: frames, gifts, and the
//! places of stream bytes, which lie in chunks of the sender's. A Unix socket beside the rings
//! passes regions, wakes a sleeper, and by its end shows that the peer holds no memory of ours.
//!
//! All memory is anonymous, so nothing outlives the job. No rank needs the right to read
//! another's memory, though one that has it saves a copy.

mod barrier;
mod cells;
mod channel;
mod chunks;
mod clock;
mod cma;
mod copy;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod gifts;
mod handshake;
mod layout;
mod method;
mod quarantine;
mod reads;
mod regions;
mod ring;
mod roster;
mod shm;
mod signal;
mod socket;
mod spare;
mod waker;

#[cfg(test)]
mod corruption;

pub use handshake::{Handshaker, Link};
pub use shm::Shm;

/// The error for a peer that ended the link because it had reached `limit`.
#[cold]
fn peer_reached(limit: pinwire_memory::Limit) -> std::io::Error {
    std::io::Error::other(format!("it could not share memory with this rank, since {limit}"))
}

/// The error for a peer that broke the protocol.
#[cold]
fn corrupt(what: &str) -> std::io::Error {
    let text = format!("shared memory holds {what}; look for a stray write in either program");
    std::io::Error::new(std::io::ErrorKind::InvalidData, text)
}
