//! The nodes of one test, and the moves that the tests share.

use std::thread;
use std::time::{Duration, Instant};

use pinwire_engine::transport::{Frames, Header, Limits, PeerId, StreamId, Urgency};

use super::Network;
use super::recorder::{Landing, Record, Recorder};

/// The hub of the star.
pub(super) const A: PeerId = PeerId(0);
pub(super) const B: PeerId = PeerId(1);
/// How long anything that must happen may take.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);
pub(super) const NAP: Duration = Duration::from_millis(20);

pub(super) struct Cluster<'a, N: Network> {
    pub(super) network: &'a N,
    transports: Vec<Option<N::Transport>>,
    pub(super) sinks: Vec<Recorder>,
}

/// A header that uses every bit, and differs for every `number`.
pub(super) fn header(number: usize) -> Header {
    let number = number as u64;
    [number, !number, number.wrapping_mul(0x9E37_79B9_7F4A_7C15), u64::MAX - number % 2]
}

/// Bytes that differ for every `number`, and show any shift.
pub(super) fn pattern(number: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(number as u64).fill(&mut bytes);
    bytes
}

impl<'a, N: Network> Cluster<'a, N> {
    /// A star whose links have all opened.
    pub(super) fn new(network: &'a N, nodes: usize) -> Self {
        let transports = network.star(nodes).into_iter().map(Some).collect();
        let sinks = (0..nodes).map(|_| Recorder::default()).collect();
        let mut cluster = Self { network, transports, sinks };
        let everyone: Vec<_> = (0..nodes as u32).map(PeerId).collect();
        cluster.drive(&everyone, "links to open", |cluster| {
            cluster.sinks.iter().map(|sink| sink.links.len()).sum::<usize>() == 2 * (nodes - 1)
        });
        cluster
    }

    pub(super) fn at(&mut self, node: PeerId) -> &mut N::Transport {
        self.transports[node.index()].as_mut().expect("the node is alive")
    }

    /// What `node` has had from `peer`.
    pub(super) fn heard(&mut self, node: PeerId, peer: PeerId) -> &mut Record {
        self.sinks[node.index()].links.get_mut(&peer).expect("the link has opened")
    }

    pub(super) fn limits(&mut self) -> Limits {
        self.heard(A, B).limits
    }

    pub(super) fn kill(&mut self, node: PeerId) {
        self.transports[node.index()] = None;
    }

    pub(super) fn poll(&mut self, node: PeerId) -> bool {
        let transport = self.transports[node.index()].as_mut().expect("the node is alive");
        self.network.advance(transport);
        transport.poll(&mut self.sinks[node.index()])
    }

    pub(super) fn check(&mut self, node: PeerId) {
        let transport = self.transports[node.index()].as_mut().expect("the node is alive");
        transport.check(&mut self.sinks[node.index()]);
    }

    pub(super) fn sleep(&mut self, node: PeerId, limit: Duration) -> bool {
        self.network.sleep(self.at(node), limit)
    }

    /// Spins `nodes`, and no others, until `is_done`.
    #[track_caller]
    pub(super) fn drive(
        &mut self,
        nodes: &[PeerId],
        goal: &str,
        mut is_done: impl FnMut(&mut Self) -> bool,
    ) {
        let mut last_work = Instant::now();
        while !is_done(self) {
            if nodes.iter().filter(|&&node| self.poll(node)).count() > 0 {
                last_work = Instant::now();
            } else {
                assert!(last_work.elapsed() < PATIENCE, "waited in vain for {goal}");
                nodes.iter().for_each(|&node| self.check(node));
                thread::yield_now();
            }
        }
    }

    /// Drives `node` until it agrees to sleep.
    pub(super) fn arm(&mut self, node: PeerId) {
        self.check(node);
        self.drive(&[node], "arming to succeed", |cluster| cluster.at(node).arm());
    }

    /// Leaves `node` armed, with a quiet descriptor. A few late signals are fair before that, such
    /// as those for the last acknowledgements.
    pub(super) fn rest(&mut self, node: PeerId) {
        let rests = |_| {
            self.poll(node);
            self.arm(node);
            !self.sleep(node, NAP)
        };
        assert!((0..100).any(rests), "the descriptor is always readable");
    }

    /// Runs `node` as a thread that never spins would, until `is_done`.
    #[track_caller]
    pub(super) fn doze(
        &mut self,
        node: PeerId,
        goal: &str,
        mut is_done: impl FnMut(&mut Self) -> bool,
    ) {
        while !is_done(self) {
            if self.at(node).arm() {
                assert!(self.sleep(node, PATIENCE), "slept through {goal}");
            }
            self.check(node);
            self.poll(node);
        }
    }

    /// Offers frame `number` once.
    pub(super) fn offer(&mut self, from: PeerId, to: PeerId, number: usize, len: usize) -> bool {
        self.at(from).send(to, &header(number), &pattern(number, len), Urgency::Now)
    }

    /// Sends frame `number`, driving both ends for as long as the link refuses.
    pub(super) fn send(
        &mut self,
        from: PeerId,
        to: PeerId,
        number: usize,
        len: usize,
        urgency: Urgency,
    ) {
        let (header, payload) = (header(number), pattern(number, len));
        self.drive(&[from, to], "room", |c| c.at(from).send(to, &header, &payload, urgency));
    }

    /// Sends a short frame `number` with no help from the receiver.
    pub(super) fn send_alone(&mut self, from: PeerId, to: PeerId, number: usize) {
        self.drive(&[from], "room", |cluster| cluster.offer(from, to, number, 8));
    }

    /// Sends the largest frames while `to` is busy, until the link stays full. Returns their count.
    pub(super) fn fill(&mut self, from: PeerId, to: PeerId) -> usize {
        let len = self.limits().frame;
        let (mut count, mut refusals) = (0, 0);
        while refusals < 50 {
            if self.offer(from, to, count, len) {
                (count, refusals) = (count + 1, 0);
                assert!(count * len < 256 << 20, "the link never pushes back");
            } else {
                refusals += 1;
                self.poll(from);
                self.check(from);
                thread::sleep(Duration::from_micros(200));
            }
        }
        count
    }

    /// Streams all of `bytes`, driving both ends.
    pub(super) fn stream(&mut self, from: PeerId, to: PeerId, id: u64, mut bytes: &[u8]) {
        self.drive(&[from, to], "a stream to leave", |cluster| {
            cluster.stream_some(from, to, id, &mut bytes)
        });
    }

    /// Offers the rest of a stream once, and says whether all of it has gone.
    pub(super) fn stream_some(
        &mut self,
        from: PeerId,
        to: PeerId,
        id: u64,
        rest: &mut &[u8],
    ) -> bool {
        if !rest.is_empty() {
            *rest = &rest[self.at(from).stream(to, StreamId(id), rest)..];
        }
        rest.is_empty()
    }

    /// Makes `node` want the first `len` bytes of a stream.
    pub(super) fn want(&mut self, node: PeerId, peer: PeerId, id: u64, len: usize) {
        let landing = Landing { bytes: vec![0; len], filled: 0 };
        self.heard(node, peer).landings.insert(StreamId(id), landing);
    }

    #[track_caller]
    pub(super) fn assert_landed(&mut self, node: PeerId, peer: PeerId, id: u64, bytes: &[u8]) {
        let landing = &self.heard(node, peer).landings[&StreamId(id)];
        assert_eq!(landing.filled, bytes.len(), "stream {id} is incomplete");
        assert!(landing.bytes == bytes, "stream {id} is corrupt");
    }

    #[track_caller]
    pub(super) fn await_frames(&mut self, node: PeerId, peer: PeerId, count: usize) {
        self.drive(&[peer, node], "frames", |c| c.heard(node, peer).frames.len() >= count);
    }

    /// Asserts that exactly frames 0, 1, ... have come, with these lengths.
    #[track_caller]
    pub(super) fn assert_frames(&mut self, node: PeerId, peer: PeerId, lens: &[usize]) {
        let frames = &self.heard(node, peer).frames;
        assert_eq!(frames.len(), lens.len(), "frames were lost or repeated");
        for (number, (frame, &len)) in frames.iter().zip(lens).enumerate() {
            assert_eq!(frame.header, header(number), "frame {number} has another's header");
            assert!(*frame.payload == pattern(number, len), "frame {number} is corrupt");
        }
    }

    /// Drives `driven` until `node`'s link with `peer` has closed, which must be with no cause.
    #[track_caller]
    pub(super) fn await_end(&mut self, node: PeerId, peer: PeerId, driven: &[PeerId]) {
        self.drive(driven, "the link to close", |c| c.heard(node, peer).end.is_some());
        let end = &self.heard(node, peer).end;
        assert!(matches!(end, Some(None)), "the link ended with {end:?}");
    }
}
