//! Pairs messages with receives, at a cost that does not depend on how many others wait.
//!
//! Most messages fit the oldest receive, and most receives the oldest message. So both wait in a plain
//! queue, whose first few entries are looked at in turn. Only when more are passed over do they move
//! to a hashed `index`.

mod index;
mod lists;

use std::collections::VecDeque;

use self::index::{Index, MessageIndex, ReceiveIndex};
use crate::tables::Trim;

/// How many entries may be passed over and stay in the queue.
const SCANNED: usize = 4;

/// Receives that wait for a message.
pub(super) type Posted = Queue<ReceiveIndex>;
/// Messages that wait for a receive.
pub(super) type Unexpected = Queue<MessageIndex>;

/// Holds ids, each with a number that gives its order. All in the index are older than the others.
#[derive(Debug)]
pub(super) struct Queue<I: Index> {
    recent: VecDeque<(usize, u64, I::Key)>,
    index: I,
}

impl<I: Index + Default> Default for Queue<I> {
    fn default() -> Self {
        Self { recent: VecDeque::new(), index: I::default() }
    }
}

impl<I: Index> Queue<I> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.index.is_empty()
    }

    /// Whether there are more entries than those that may have been passed over.
    #[inline]
    pub(super) fn has_fresh(&self) -> bool {
        self.recent.len() > SCANNED
    }

    /// Adds an entry that is newer than all others.
    #[inline]
    pub(super) fn push(&mut self, id: usize, order: u64, key: I::Key) {
        self.recent.push_back((id, order, key));
    }

    /// Adds an entry in its place, however old it is.
    pub(super) fn insert(&mut self, id: usize, order: u64, key: I::Key) {
        self.index_all();
        self.index.insert(id, order, key);
    }

    /// The entry must be there.
    #[inline]
    pub(super) fn remove(&mut self, id: usize) {
        match self.recent.front() {
            Some(first) if first.0 == id => drop(self.recent.pop_front()),
            _ => self.remove_later(id),
        }
    }

    /// The earliest entry that fits.
    #[inline(always)]
    pub(super) fn first_for(&mut self, query: &I::Query) -> Option<usize> {
        if self.index.is_empty() {
            let (id, _, key) = self.recent.front()?;
            if I::fits(key, query) {
                return Some(*id);
            } else if self.recent.len() == 1 {
                return None;
            }
        }
        // A copy, so that the caller's can stay in registers.
        self.search(&{ *query })
    }

    /// The index, with every entry in it.
    pub(super) fn index_all(&mut self) -> &I {
        self.index_first(self.recent.len());
        &self.index
    }

    pub(super) fn trim(&mut self) {
        self.recent.trim();
        self.index.trim();
    }

    #[inline(never)]
    fn search(&mut self, query: &I::Query) -> Option<usize> {
        let mut found = if self.index.is_empty() { None } else { self.index.first_for(query) };
        while found.is_none() {
            let fitting = self.recent.iter().take(SCANNED).find(|entry| I::fits(&entry.2, query));
            found = fitting.map(|entry| entry.0);
            if found.is_some() || self.recent.len() <= SCANNED {
                break;
            }
            self.index_first(SCANNED);
        }
        found
    }

    #[inline(never)]
    fn remove_later(&mut self, id: usize) {
        if let Some(at) = self.recent.iter().take(SCANNED).position(|entry| entry.0 == id) {
            self.recent.remove(at);
        } else if self.recent.back().is_some_and(|last| last.0 == id) {
            self.recent.pop_back();
        } else if !self.index.remove(id) {
            self.index_all();
            self.index.remove(id);
        }
    }

    fn index_first(&mut self, count: usize) {
        self.recent.drain(..count).for_each(|(id, order, key)| self.index.insert(id, order, key));
    }
}
