//! Ranks that are threads of one process.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::{Exchange, Gathered};
use crate::Error;

#[derive(Default)]
struct Table {
    /// Each rank's entries so far, one for each round.
    entries: Vec<Vec<Vec<u8>>>,
    has_left: Vec<bool>,
}

pub(super) struct Seat {
    rank: usize,
    shared: Arc<(Mutex<Table>, Condvar)>,
}

pub(super) fn seats(size: u32) -> impl Iterator<Item = Seat> {
    let size = size as usize;
    let table = Table { entries: vec![Vec::new(); size], has_left: vec![false; size] };
    let shared = Arc::new((Mutex::new(table), Condvar::new()));
    (0..size).map(move |rank| Seat { rank, shared: shared.clone() })
}

impl Exchange for Seat {
    fn all_gather(&mut self, mine: &[u8]) -> Result<Gathered, Error> {
        let (table, changed) = &*self.shared;
        let mut table = table.lock().unwrap_or_else(PoisonError::into_inner);
        let round = table.entries[self.rank].len();
        table.entries[self.rank].push(mine.to_vec());
        loop {
            let mut missing =
                (0..table.entries.len()).filter(|&rank| table.entries[rank].len() <= round);
            if missing.clone().next().is_none() {
                changed.notify_all();
                return Ok(table.entries.iter().map(|entries| entries[round].clone()).collect());
            }
            if let Some(rank) = missing.find(|&rank| table.has_left[rank]) {
                return Err(Error::Startup(format!("rank {rank} failed to start")));
            }
            table = changed.wait(table).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let (table, changed) = &*self.shared;
        table.lock().unwrap_or_else(PoisonError::into_inner).has_left[self.rank] = true;
        changed.notify_all();
    }
}
