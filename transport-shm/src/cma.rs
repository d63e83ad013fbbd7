//! Lets a receiver copy straight out of the sender's own memory, by cross-memory attach.
//!
//! Staging costs two copies. The kernel can make one, where it lets a rank read another's memory.
//! The sender offers an address, and goes on polling while the receiver copies. It can revoke the
//! offer at any moment, and a copy counts only if it ends first. So the bytes are never lent, and a
//! receiver that is busy or stopped holds the sender up for a bounded time.

use std::num::NonZeroI32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::time::Duration;

use pinwire_engine::transport::{Header, StreamId};

use crate::cells::Cells;
use crate::clock::is_older;

/// The most that one offer covers, so that no poll takes long.
pub(crate) const LONGEST_OFFER: usize = 1 << 20;
/// An offer stands for this long, and for about as long again as staging would take.
const TO_CLAIM: Duration = Duration::from_micros(20);
const STAGED_PER_NANOSECOND: usize = 4;
/// After this an offer is void, so a copy cannot come from a later process with the sender's id.
const TO_COPY: Duration = Duration::from_millis(4);
const LONGEST_REST: u32 = 64;

// An offer's word is its number, plus one of these.
const OPEN: u64 = 0;
const CLAIMED: u64 = 1;
const COPIED: u64 = 2;
const REVOKED: u64 = 3;
const FORBIDDEN: u64 = 4;
const STATES: u64 = 8;

/// What has come of an offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Standing,
    Copied(usize),
    Missed,
}

/// The sending end.
#[derive(Debug)]
pub(crate) struct Offerer {
    word: Cells<8>,
    number: u64,
    /// The time and the length of the offer whose outcome is yet to be taken.
    offer: Option<(u64, usize)>,
    is_forbidden: bool,
    /// How many streams go unoffered after a miss. It doubles with each miss in a row.
    rest: u32,
    rest_left: u32,
}

impl Offerer {
    pub(crate) fn new(word: Cells<8>, is_forbidden: bool) -> Self {
        Self { word, number: 0, offer: None, is_forbidden, rest: 0, rest_left: 0 }
    }

    /// Whether a stream that begins now may be offered.
    pub(crate) fn is_willing(&mut self) -> bool {
        let is_rested = self.rest_left == 0;
        self.rest_left = self.rest_left.saturating_sub(1);
        is_rested && !self.is_forbidden
    }

    pub(crate) fn has_offer(&self) -> bool {
        self.offer.is_some()
    }

    /// Returns the header of the record to push.
    pub(crate) fn offer(&mut self, stream: StreamId, bytes: &[u8], now: u64) -> Header {
        self.number += STATES;
        self.offer = Some((now, bytes.len()));
        // Relaxed: published by the record.
        self.word.word(0).store(self.number + OPEN, Relaxed);
        [stream.0, bytes.as_ptr().expose_provenance() as u64, bytes.len() as u64, self.number]
    }

    /// Looks at the offer, if there is one, and revokes it if its time is up.
    pub(crate) fn outcome(&mut self) -> Option<Outcome> {
        let (offered_at, len) = self.offer?;
        let limit = match self.state() {
            OPEN => Some(TO_CLAIM + Duration::from_nanos((len / STAGED_PER_NANOSECOND) as u64)),
            CLAIMED => Some(TO_COPY),
            _ => None,
        };
        if limit.is_some_and(|limit| !is_older(offered_at, limit)) {
            return Some(Outcome::Standing);
        }
        let state = self.revoke();
        (self.offer, self.is_forbidden) = (None, state == FORBIDDEN);
        self.rest = if state == COPIED { 0 } else { (2 * self.rest + 1).min(LONGEST_REST) };
        self.rest_left = self.rest / 2;
        Some(if state == COPIED { Outcome::Copied(len) } else { Outcome::Missed })
    }

    /// After this the offered bytes may change. Returns the state that the offer ends in.
    pub(crate) fn revoke(&mut self) -> u64 {
        // A sound peer changes the word twice at most.
        for standing in [OPEN, CLAIMED] {
            if self.has_offer() && self.state() == standing {
                advance(&self.word, self.number, standing, REVOKED);
            }
        }
        self.state()
    }

    fn state(&self) -> u64 {
        // Acquire: pairs with `Taker::take`, so that its reads precede our caller's writes.
        self.word.word(0).load(Acquire).wrapping_sub(self.number)
    }
}

/// The receiving end.
#[derive(Debug)]
pub(crate) struct Taker {
    word: Cells<8>,
    /// Absent if the sender is outside this process's namespace, or is this rank.
    sender: Option<NonZeroI32>,
}

impl Taker {
    pub(crate) fn new(word: Cells<8>, sender: Option<NonZeroI32>) -> Self {
        Self { word, sender }
    }

    /// Takes up an offer if it still stands, so that the sender goes on waiting.
    pub(crate) fn claim(&self, &[.., number]: &Header) -> bool {
        advance(&self.word, number, OPEN, CLAIMED)
    }

    /// Copies a claimed offer to `landing`. Returns how many bytes count.
    pub(crate) fn take(&self, header: &Header, offered_at: u64, landing: &mut [u8]) -> usize {
        let [_, address, len, number] = *header;
        let len = landing.len().min(len as usize);
        let state = match self.sender {
            Some(sender) if read(sender, address as usize, &mut landing[..len]) => {
                if is_older(offered_at, 2 * TO_COPY) { REVOKED } else { COPIED }
            }
            _ => FORBIDDEN,
        };
        if advance(&self.word, number, CLAIMED, state) && state == COPIED { len } else { 0 }
    }
}

fn advance(word: &Cells<8>, number: u64, from: u64, to: u64) -> bool {
    let (from, to) = (number.wrapping_add(from), number.wrapping_add(to));
    // AcqRel: a taker whose copy overlaps the sender's writes must see the revocation before them.
    word.word(0).compare_exchange(from, to, AcqRel, Acquire).is_ok()
}

fn read(process: NonZeroI32, address: usize, into: &mut [u8]) -> bool {
    let iov_len = into.len();
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len };
    let remote = libc::iovec { iov_base: std::ptr::with_exposed_provenance_mut(address), iov_len };
    // SAFETY: the kernel writes only within `into`, and checks the other process's range itself.
    let copied = unsafe { libc::process_vm_readv(process.get(), &local, 1, &remote, 1, 0) };
    usize::try_from(copied) == Ok(iov_len)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use pinwire_memory::Region;

    use super::*;
    use crate::clock::now;

    const BYTES: &[u8] = &[7; 64 << 10];
    const STREAM: StreamId = StreamId(0);

    fn ends(sender: Option<u32>) -> (Offerer, Taker) {
        let word = Cells::new(&Arc::new(Region::create(4096).unwrap()), 0);
        let sender = sender.and_then(|id| NonZeroI32::new(id.cast_signed()));
        (Offerer::new(word.clone(), false), Taker::new(word, sender))
    }

    fn ago(age: Duration) -> u64 {
        now() - age.as_nanos() as u64
    }

    #[test]
    fn a_claimed_offer_is_copied_unless_it_has_grown_old() {
        let (mut offerer, taker) = ends(Some(std::process::id()));
        let mut landing = vec![0; BYTES.len()];
        let mut attempt = |age| {
            let header = offerer.offer(STREAM, BYTES, now());
            assert!(taker.claim(&header));
            (taker.take(&header, ago(age), &mut landing), offerer.outcome().unwrap())
        };
        assert_eq!(attempt(3 * TO_COPY), (0, Outcome::Missed));
        // A thread that is preempted mid-copy rightly fails, so one success is all that is certain.
        let copied = (BYTES.len(), Outcome::Copied(BYTES.len()));
        assert!((0..10_000).any(|_| attempt(Duration::ZERO) == copied));
        assert_eq!(landing, BYTES);
    }

    #[test]
    fn a_copy_that_outlasts_the_senders_wait_or_a_revocation_does_not_count() {
        let (mut offerer, taker) = ends(Some(std::process::id()));
        for is_revoked in [false, true] {
            let offered_at = if is_revoked { now() } else { ago(2 * TO_COPY) };
            let header = offerer.offer(STREAM, BYTES, offered_at);
            assert!(taker.claim(&header));
            assert!(!is_revoked || offerer.revoke() == REVOKED);
            assert_eq!(offerer.outcome(), Some(Outcome::Missed));
            assert_eq!(taker.take(&header, now(), &mut vec![0; BYTES.len()]), 0);
        }
    }

    #[test]
    fn a_revoked_offer_cannot_be_claimed_even_while_a_later_one_is_open() {
        let (mut offerer, taker) = ends(Some(std::process::id()));
        let stale = offerer.offer(STREAM, BYTES, ago(TO_COPY));
        assert_eq!(offerer.outcome(), Some(Outcome::Missed));
        let fresh = offerer.offer(STREAM, BYTES, now());
        assert!(!taker.claim(&stale) && taker.claim(&fresh));
    }

    #[test]
    fn a_receiver_that_may_not_read_is_never_offered_anything_again() {
        let (mut offerer, taker) = ends(None);
        assert!(offerer.is_willing());
        let header = offerer.offer(STREAM, BYTES, now());
        assert!(taker.claim(&header));
        assert_eq!(taker.take(&header, now(), &mut vec![0; BYTES.len()]), 0);
        assert_eq!(offerer.outcome(), Some(Outcome::Missed));
        assert!((0..200).all(|_| !offerer.is_willing()));
    }
}
