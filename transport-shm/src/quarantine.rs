//! What a peer may still be using after its link has ended.
//!
//! Nothing can fence a process on the same host, so the memory waits for the socket's end, however
//! long that takes.

use std::sync::{Mutex, PoisonError};

use pinwire_os::fork::PerProcess;

use crate::chunks::Chunk;
use crate::gifts::Loans;
use crate::socket::{Listener, Notice};
use crate::spare::Spare;

#[derive(Debug)]
pub(crate) struct Quarantine {
    pub(crate) listener: Listener,
    pub(crate) loans: Loans,
    pub(crate) chunks: Vec<Chunk>,
}

impl Quarantine {
    /// Whether the memory is ours again.
    pub(crate) fn is_released(&self) -> bool {
        if self.loans.is_empty() && self.chunks.is_empty() {
            return true;
        }
        loop {
            match self.listener.next(&mut Spare::default()) {
                Ok(Some(Notice::End)) => return true,
                Ok(Some(_)) => {}
                Ok(None) | Err(_) => return false,
            }
        }
    }
}

/// Keeps the loans of a transport that is going away, and frees earlier ones that were released.
pub(crate) fn adopt(held: impl IntoIterator<Item = Quarantine>) {
    static ORPHANS: PerProcess<Mutex<Vec<Quarantine>>> = PerProcess::new();
    let mut orphans = ORPHANS.get().lock().unwrap_or_else(PoisonError::into_inner);
    // Its chunks need no keeping: nobody is left to write them, and each peer has its own mapping.
    orphans.extend(held.into_iter().filter(|quarantine| !quarantine.loans.is_empty()));
    orphans.retain(|quarantine| !quarantine.is_released());
}
