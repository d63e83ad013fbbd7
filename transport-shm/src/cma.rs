//! Lets a receiver that is waiting copy straight out of the sender's own memory.
//!
//! Staging costs two copies. The kernel can make one, where it lets a rank read another's memory.
//! The sender offers an address and stays in the call while the receiver copies. It can revoke the
//! offer at any moment, and a copy counts only if it ends first, so nothing is lent past the call,
//! and a receiver that is busy or stopped holds the sender up for a bounded time.
//!
//! Staging is the faster way between cores that are near each other, or under a kernel whose copy is
//! slow. A receiver times both the claim and the copy, and declines if staging would win. Threads
//! move, so the sender asks again now and then.

use std::hint;
use std::num::NonZeroI32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::time::Duration;

use pinwire_engine::transport::{Header, StreamId};
use rustix::time::{ClockId, clock_gettime};

use crate::cells::Cells;

/// Below this the system call costs more than it saves. Above, no cache holds the bytes, and two
/// cores beat one.
const WORTHWHILE: std::ops::RangeInclusive<usize> = (16 << 10) + 1..=4 << 20;
/// Staging moves about this many bytes in the time that one line takes between the cores.
const STAGED_PER_TRIP: u64 = 1536;
/// What the kernel is taken to need for as many, until it has been timed.
const FIRST_GUESS: Duration = Duration::from_nanos(100);
/// A receiver that is waiting takes an offer well within this.
const TO_CLAIM: Duration = Duration::from_micros(3);
/// After this an offer is void, so a copy cannot come from a later process with the sender's id.
const TO_COPY: Duration = Duration::from_millis(4);
const LONGEST_REST: u32 = 64;

// An offer's word is its number, plus one of these.
const OPEN: u64 = 0;
const CLAIMED: u64 = 1;
const COPIED: u64 = 2;
const REVOKED: u64 = 3;
const FORBIDDEN: u64 = 4;
const DECLINED: u64 = 5;
const STATES: u64 = 8;

/// The sending end.
#[derive(Debug)]
pub(crate) struct Offerer {
    word: Cells<8>,
    number: u64,
    last_stream: Option<StreamId>,
    is_forbidden: bool,
    /// How many streams go unoffered after a miss. It doubles with each miss in a row.
    rest: u32,
    rest_left: u32,
}

impl Offerer {
    pub(crate) fn new(word: Cells<8>, is_forbidden: bool) -> Self {
        Self { word, number: 0, last_stream: None, is_forbidden, rest: 0, rest_left: 0 }
    }

    /// The record to push, if `bytes` are the whole of a stream that is worth offering.
    pub(crate) fn open(&mut self, stream: StreamId, bytes: &[u8]) -> Option<(Header, [u8; 8])> {
        let is_whole = self.last_stream.replace(stream) != Some(stream);
        if !is_whole || self.is_forbidden || !WORTHWHILE.contains(&bytes.len()) {
            return None;
        }
        if self.rest_left > 0 {
            self.rest_left -= 1;
            return None;
        }
        self.number += STATES;
        // Relaxed: published by the record.
        self.word.word(0).store(self.number + OPEN, Relaxed);
        let address = bytes.as_ptr().expose_provenance() as u64;
        Some(([stream.0, address, bytes.len() as u64, self.number], now().to_ne_bytes()))
    }

    /// Waits for the receiver, or revokes the offer. Says whether the bytes were copied.
    pub(crate) fn close(&mut self) -> bool {
        let (word, started) = (self.word.word(0), now());
        let state = loop {
            // Acquire: pairs with `Taker::take`, so that its reads precede our caller's writes.
            let seen = word.load(Acquire);
            let limit = match seen.wrapping_sub(self.number) {
                OPEN => TO_CLAIM,
                CLAIMED => TO_COPY,
                state => break state,
            };
            if is_older(started, limit) {
                // AcqRel: a taker whose copy overlaps our caller's writes must see this.
                let _ = word.compare_exchange(seen, self.number + REVOKED, AcqRel, Acquire);
            }
            hint::spin_loop();
        };
        self.is_forbidden = state == FORBIDDEN;
        self.rest = if state == COPIED { 0 } else { (2 * self.rest + 1).min(LONGEST_REST) };
        self.rest_left = self.rest / 2;
        state == COPIED
    }
}

/// The receiving end.
#[derive(Debug)]
pub(crate) struct Taker {
    word: Cells<8>,
    /// Absent if the sender is outside this process's namespace, or is this rank.
    sender: Option<NonZeroI32>,
    /// How long the kernel takes to copy [`STAGED_PER_TRIP`] bytes.
    near: Duration,
}

impl Taker {
    pub(crate) fn new(word: Cells<8>, sender: Option<NonZeroI32>) -> Self {
        Self { word, sender, near: FIRST_GUESS }
    }

    /// Claims an offer, but declines it if the word that the sender is watching came from nearby.
    pub(crate) fn claim_unless_near(&mut self, header: &Header) -> bool {
        let (asked, &[.., number]) = (now(), header);
        if !self.claim(header) {
            return false;
        }
        if is_older(asked, self.near) {
            return true;
        }
        // So that the kernel is timed again in the end.
        self.near -= self.near / 32;
        !self.advance(number, CLAIMED, DECLINED)
    }

    /// Takes up an offer if it still stands, so that the sender goes on waiting.
    fn claim(&self, &[.., number]: &Header) -> bool {
        self.advance(number, OPEN, CLAIMED)
    }

    /// Copies a claimed offer to `landing`. Returns how many bytes count.
    pub(crate) fn take(&mut self, header: &Header, offered_at: u64, landing: &mut [u8]) -> usize {
        let [_, address, len, number] = *header;
        let (len, started) = (landing.len().min(len as usize), now());
        let state = match self.sender {
            Some(sender) if read(sender, address as usize, &mut landing[..len]) => {
                self.learn(now().wrapping_sub(started), len);
                if is_older(offered_at, 2 * TO_COPY) { REVOKED } else { COPIED }
            }
            _ => FORBIDDEN,
        };
        if self.advance(number, CLAIMED, state) && state == COPIED { len } else { 0 }
    }

    /// One copy that met a page fault or lost its core moves the estimate only a little.
    fn learn(&mut self, nanoseconds: u64, len: usize) {
        let timed =
            nanoseconds.saturating_mul(STAGED_PER_TRIP) / len.max(*WORTHWHILE.start()) as u64;
        self.near = (self.near + Duration::from_nanos(timed).min(2 * self.near)) / 2;
    }

    fn advance(&self, number: u64, from: u64, to: u64) -> bool {
        let (from, to) = (number.wrapping_add(from), number.wrapping_add(to));
        // AcqRel: pairs with `Offerer::close`.
        self.word.word(0).compare_exchange(from, to, AcqRel, Relaxed).is_ok()
    }
}

fn read(process: NonZeroI32, address: usize, into: &mut [u8]) -> bool {
    let iov_len = into.len();
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len };
    let remote = libc::iovec { iov_base: std::ptr::with_exposed_provenance_mut(address), iov_len };
    // SAFETY: the kernel writes only within `into`, and checks the other process's range itself.
    let copied = unsafe { libc::process_vm_readv(process.get(), &local, 1, &remote, 1, 0) };
    usize::try_from(copied) == Ok(iov_len)
}

/// Nanoseconds on a clock that all of a host's processes share.
fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn is_older(time: u64, limit: Duration) -> bool {
    u128::from(now().wrapping_sub(time)) > limit.as_nanos()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use pinwire_memory::Region;

    use super::*;

    const BYTES: &[u8] = &[7; 64 << 10];

    fn ends(sender: Option<u32>) -> (Offerer, Taker) {
        let word = Cells::new(&Arc::new(Region::create(4096).unwrap()), 0);
        let sender = sender.and_then(|id| NonZeroI32::new(id.cast_signed()));
        (Offerer::new(word.clone(), false), Taker::new(word, sender))
    }

    #[test]
    fn a_claimed_offer_is_copied_unless_it_has_grown_old() {
        let (mut offerer, mut taker) = ends(Some(std::process::id()));
        let mut landing = vec![0; BYTES.len()];
        let mut attempt = |stream, age: Duration| {
            let (header, _) = offerer.open(StreamId(stream), BYTES)?;
            assert!(taker.claim(&header));
            let len = taker.take(&header, now() - age.as_nanos() as u64, &mut landing);
            assert_eq!(offerer.close(), len == BYTES.len());
            Some(len)
        };
        assert_eq!(attempt(0, 3 * TO_COPY), Some(0));
        // A thread that is preempted mid-copy rightly fails, so one success is all that is certain.
        assert!((1..10_000).any(|stream| attempt(stream, Duration::ZERO) == Some(BYTES.len())));
        assert_eq!(landing, BYTES);
    }

    #[test]
    fn a_copy_that_outlasts_the_senders_wait_does_not_count() {
        let (mut offerer, mut taker) = ends(Some(std::process::id()));
        let (header, _) = offerer.open(StreamId(0), BYTES).unwrap();
        assert!(taker.claim(&header));
        assert!(!offerer.close());
        assert_eq!(taker.take(&header, now(), &mut vec![0; BYTES.len()]), 0);
    }

    #[test]
    fn a_revoked_offer_cannot_be_claimed_even_while_a_later_one_is_open() {
        let (mut offerer, taker) = ends(Some(std::process::id()));
        let (stale, _) = offerer.open(StreamId(0), BYTES).unwrap();
        assert!(!offerer.close());
        assert!(offerer.open(StreamId(1), BYTES).is_some());
        assert!(!taker.claim(&stale));
    }

    #[test]
    fn a_near_receiver_declines_and_is_asked_again() {
        let (mut offerer, mut taker) = ends(Some(std::process::id()));
        let (header, _) = offerer.open(StreamId(0), BYTES).unwrap();
        taker.near = Duration::from_secs(3200);
        assert!(!taker.claim_unless_near(&header));
        assert_eq!(taker.near, Duration::from_secs(3100));
        assert!(!offerer.close());
        assert!(offerer.open(StreamId(1), BYTES).is_some());
    }

    #[test]
    fn the_estimate_follows_the_kernels_pace_but_not_one_slow_copy() {
        let (_, mut taker) = ends(None);
        taker.learn(u64::MAX, 0);
        assert_eq!(taker.near, FIRST_GUESS * 3 / 2);
        (0..20).for_each(|_| taker.learn(300 * 1000, 1000 * STAGED_PER_TRIP as usize));
        assert!(taker.near.as_nanos().abs_diff(300) <= 1, "{:?}", taker.near);
    }

    #[test]
    fn a_receiver_that_may_not_read_is_never_offered_anything_again() {
        let (mut offerer, mut taker) = ends(None);
        let (header, _) = offerer.open(StreamId(0), BYTES).unwrap();
        assert!(taker.claim(&header));
        assert_eq!(taker.take(&header, now(), &mut vec![0; BYTES.len()]), 0);
        assert!(!offerer.close());
        assert!((1..200).all(|stream| offerer.open(StreamId(stream), BYTES).is_none()));
    }
}
