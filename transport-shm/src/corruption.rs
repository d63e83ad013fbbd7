//! Tests that write to a ring what no sound peer would.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use pinwire_engine::transport::{
    Bulk, Frames, Header, Limits, PeerId, ReadId, RemoteAccess, Sink, StreamId, Urgency,
};
use pinwire_memory::{Pool, Span, Words};

use crate::Shm;
use crate::cells::Cells;
use crate::chunks::{CHUNK, CHUNKS_SIZE};
use crate::gifts::Deed;
use crate::layout::{MAX_PAYLOAD, kind};
use crate::ring::{self, LINES_AT, Producer, RING_SIZE};

const PEER: PeerId = PeerId(0);

#[derive(Default)]
struct Outcome {
    frames: usize,
    gifts: Vec<Span>,
    landing: [u8; 32],
    closed: Option<Option<io::Error>>,
}

impl Sink for Outcome {
    fn opened(&mut self, _: PeerId, _: Limits) {}

    fn frame(&mut self, _: PeerId, _: &Header, _: &[u8]) {
        self.frames += 1;
    }

    fn gift(&mut self, _: PeerId, _: &Header, gift: Span) {
        self.gifts.push(gift);
    }

    fn landing(&mut self, _: PeerId, _: StreamId) -> &mut [u8] {
        &mut self.landing
    }

    fn landed(&mut self, _: PeerId, _: StreamId, _: usize) {}

    fn read_ended(&mut self, _: ReadId, _: Span, _: bool) {}

    fn closed(&mut self, _: PeerId, cause: Option<io::Error>) {
        assert!(self.closed.replace(cause).is_none());
    }

    fn is_satisfied(&self) -> bool {
        false
    }
}

/// A rank that is linked to itself, with a way into its ring.
struct Victim {
    shm: Shm,
    ring: Cells<RING_SIZE>,
}

impl Victim {
    fn new() -> Self {
        let mut shm = Shm::new().unwrap();
        let link = shm.handshaker().loopback().unwrap();
        let ring = link.output.ring.clone();
        shm.attach(PEER, link);
        Self { shm, ring }
    }

    /// Lends 64 bytes in a record that the next forgery overwrites, and returns its deed.
    fn lend(&mut self) -> Deed {
        let span = Pool::default().alloc(64).unwrap();
        let place = span.place().unwrap();
        let deed = Deed { token: 0, region: place.region.id().0, offset: place.offset, len: 64 };
        self.shm.give(PEER, &[0; 4], span).unwrap();
        deed
    }

    fn forger(&self) -> Producer {
        Producer::new(self.ring.clone())
    }

    fn outcome(mut self) -> Outcome {
        let mut outcome = Outcome::default();
        assert!((0..100).any(|_| !self.shm.poll(&mut outcome)), "polls never run out of work");
        outcome
    }

    #[track_caller]
    fn fails_with(self, text: &str) -> Outcome {
        let mut outcome = self.outcome();
        let cause = outcome.closed.take().flatten().expect("the link should have failed");
        assert_eq!(cause.kind(), io::ErrorKind::InvalidData);
        assert!(cause.to_string().contains(text), "{cause}");
        outcome
    }
}

#[test]
fn a_bad_record_fails_the_link_after_what_came_before_it() {
    for (kind, header, text) in [
        (0, [0; 4], "no known kind"),
        (kind::RELEASE, [0; 4], "no loan"),
        (kind::GIFT, [0; 4], "half a gift"),
        (kind::CHUNK, [0, 0, CHUNK as u64 + 1, 0], "out of bounds"),
        (kind::CHUNK, [0, CHUNKS_SIZE as u64, 1, 0], "out of bounds"),
        (kind::CHUNK, [0, u64::MAX, 1, 0], "out of bounds"),
    ] {
        let victim = Victim::new();
        let mut forger = victim.forger();
        assert!([kind::FRAME, kind, kind::FRAME].iter().all(|&kind| forger.push(
            kind,
            &header,
            &[]
        )));
        assert_eq!(victim.fails_with(text).frames, 1);
    }
}

#[test]
fn a_false_deed_fails_the_link() {
    let refuses = |kind, falsify: fn(&mut Deed), text| {
        let mut victim = Victim::new();
        let mut deed = victim.lend();
        falsify(&mut deed);
        assert!(victim.forger().push(kind, &[0; 4], bytemuck::bytes_of(&deed)));
        assert!(victim.fails_with(text).gifts.is_empty());
    };
    refuses(kind::GIFT, |deed| deed.region = 0, "unknown region");
    refuses(kind::GIFT, |deed| deed.len = usize::MAX, "out of bounds");
    refuses(kind::GIFT, |deed| deed.offset = usize::MAX, "out of bounds");
    refuses(kind::HOMECOMING, |deed| deed.token = 1, "not lent");
    refuses(kind::HOMECOMING, |deed| deed.len += 1, "not lent");
    refuses(kind::HOMECOMING, |deed| deed.offset += 1, "not lent");
    refuses(kind::HOMECOMING, |deed| deed.offset = usize::MAX, "not lent");
}

#[test]
fn a_gift_of_part_of_a_window_fails_the_link() {
    let (mut victim, words) = (Victim::new(), Words::create(64).unwrap());
    victim.shm.share_window(PEER, &words);
    let deed = Deed { token: 0, region: words.region().id().0, offset: 0, len: 64 };
    assert!(victim.forger().push(kind::GIFT, &[0; 4], bytemuck::bytes_of(&deed)));
    assert!(victim.fails_with("unknown region").gifts.is_empty());
}

#[test]
fn a_loan_comes_home_only_once() {
    let mut victim = Victim::new();
    let (deed, mut forger) = (victim.lend(), victim.forger());
    (0..2).for_each(|_| assert!(forger.push(kind::HOMECOMING, &[0; 4], bytemuck::bytes_of(&deed))));
    assert_eq!(victim.fails_with("not lent").gifts.len(), 1);
}

#[test]
fn an_overlong_record_fails_the_link() {
    let victim = Victim::new();
    victim.ring.word(LINES_AT).store(ring::stamp(0, kind::FRAME, MAX_PAYLOAD + 1), Relaxed);
    victim.fails_with("too long");
}

#[test]
fn a_packed_line_that_overruns_or_is_cut_short_fails_the_link() {
    for (used, prefix) in [(57, [0, 0]), (1, [0, 0]), (9, [1, 0]), (9, [0, 8])] {
        let victim = Victim::new();
        victim.ring.word(LINES_AT + 8).store(u16::from_ne_bytes(prefix).into(), Relaxed);
        victim.ring.word(LINES_AT).store(ring::stamp(0, kind::FRAME, 1 << 15 | used), Relaxed);
        assert_eq!(victim.fails_with("cut short").frames, 0);
    }
}

#[test]
fn a_burst_of_short_frames_shares_lines_and_each_can_be_read_at_once() {
    let (mut victim, mut outcome) = (Victim::new(), Outcome::default());
    assert!((0..41).all(|_| victim.shm.send(PEER, &[1, 2, 3, 4], &[7; 8], Urgency::Now)));
    let is_used = |line: &u64| victim.ring.word(ring::offset(*line)).load(Relaxed) != 0;
    assert_eq!((0..41).filter(is_used).count(), 10);
    victim.shm.poll(&mut outcome);
    assert_eq!(outcome.frames, 41);
}

#[test]
fn a_reader_that_claims_to_be_ahead_makes_no_room_and_fails_the_link() {
    let mut victim = Victim::new();
    victim.ring.word(0).store(1 << 40, Relaxed);
    assert!((0..10_000).any(|_| !victim.shm.send(PEER, &[0; 4], &[], Urgency::Now)));
    victim.fails_with("impossible position");
}

#[test]
fn random_records_deliver_their_frames_or_fail_the_link() {
    for seed in 0..500 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut victim = Victim::new();
        let (region, mut forger, mut frames) = (victim.lend().region, victim.forger(), 0);
        for _ in 0..8 {
            let words: [u64; 8] = std::array::from_fn(|_| {
                [0, 0, 1, 64, region, u64::MAX, random.u64(..)][random.usize(..7)]
            });
            let (header, deed) = words.split_first_chunk().unwrap();
            let kind = random.u8(kind::FRAME..=kind::RELEASE);
            frames += usize::from(kind == kind::FRAME);
            assert!(forger.push(kind, header, bytemuck::cast_slice(deed)));
        }
        let outcome = victim.outcome();
        assert!(matches!(outcome.closed, Some(Some(_))) || outcome.frames == frames);
    }
}
