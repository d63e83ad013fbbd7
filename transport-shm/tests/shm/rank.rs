//! A transport with a sink that records, and ways to link several.

use std::collections::{HashMap, VecDeque};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{io, thread};

use pinwire_engine::transport::{Frames, Header, Limits, PeerId, ReadId, Sink, StreamId, Urgency};
use pinwire_memory::{Pool, Span};
use pinwire_transport_shm::{Handshaker, Link, Shm};
use rustix::event::{PollFd, PollFlags, poll};

pub(crate) const DEADLINE: Duration = Duration::from_secs(60);
/// What each rank of a pair calls the other.
pub(crate) const PEER: PeerId = PeerId(0);
pub(crate) const HEADER: Header = [1, 2, 3, 4];

#[derive(Default)]
pub(crate) struct Log {
    pub(crate) frames: Vec<(PeerId, Header, Vec<u8>)>,
    pub(crate) gifts: VecDeque<Span>,
    pub(crate) streamed: HashMap<PeerId, Vec<u8>>,
    pub(crate) reads: Vec<(Span, bool)>,
    pub(crate) closed: Vec<(PeerId, Option<io::Error>)>,
    /// How many frames satisfy the caller.
    pub(crate) wanted: Option<usize>,
    landing: Vec<u8>,
}

impl Sink for Log {
    fn opened(&mut self, _: PeerId, _: Limits) {}

    fn frame(&mut self, peer: PeerId, header: &Header, payload: &[u8]) {
        self.frames.push((peer, *header, payload.to_vec()));
    }

    fn gift(&mut self, _: PeerId, header: &Header, gift: Span) {
        assert_eq!(*header, HEADER);
        self.gifts.push_back(gift);
    }

    fn landing(&mut self, _: PeerId, _: StreamId) -> &mut [u8] {
        self.landing.resize(1 << 20, 0);
        &mut self.landing
    }

    fn landed(&mut self, peer: PeerId, _: StreamId, len: usize) {
        self.streamed.entry(peer).or_default().extend(&self.landing[..len]);
    }

    fn read_ended(&mut self, _: ReadId, into: Span, succeeded: bool) {
        self.reads.push((into, succeeded));
    }

    fn closed(&mut self, peer: PeerId, cause: Option<io::Error>) {
        self.closed.push((peer, cause));
    }

    fn is_satisfied(&self) -> bool {
        self.wanted.is_some_and(|wanted| self.frames.len() >= wanted)
    }
}

pub(crate) struct Rank {
    pub(crate) shm: Shm,
    pub(crate) log: Log,
}

impl Rank {
    pub(crate) fn new() -> Self {
        Self { shm: Shm::new().unwrap(), log: Log::default() }
    }

    pub(crate) fn pair() -> (Self, Self) {
        let (mut a, mut b) = (Self::new(), Self::new());
        a.link(PEER, &mut b);
        (a, b)
    }

    /// Links to `other`, which knows this rank as [`PEER`].
    pub(crate) fn link(&mut self, id: PeerId, other: &mut Self) {
        let (near, far) = links(&self.shm.handshaker(), &other.shm.handshaker());
        self.shm.attach(id, near);
        other.shm.attach(PEER, far);
        self.settle();
        other.settle();
    }

    pub(crate) fn send(&mut self, peer: PeerId, payload: &[u8]) -> bool {
        self.shm.send(peer, &HEADER, payload, Urgency::Now)
    }

    pub(crate) fn poll(&mut self) -> bool {
        self.shm.poll(&mut self.log)
    }

    /// Does all the work that there is.
    pub(crate) fn settle(&mut self) {
        let start = Instant::now();
        self.shm.check(&mut self.log);
        while self.poll() {
            assert!(start.elapsed() < DEADLINE, "polls never run out of work");
        }
    }

    /// Sleeps whenever it may, so that a lost wake-up fails the test.
    pub(crate) fn wait(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !is_done(self) {
            assert!(start.elapsed() < DEADLINE, "the wait never ended");
            if !self.poll() && self.shm.arm() {
                assert!(self.is_woken_within(DEADLINE), "the sleeper was never woken");
                self.shm.check(&mut self.log);
            }
        }
    }

    pub(crate) fn is_woken_within(&self, time: Duration) -> bool {
        let mut files = [PollFd::from_borrowed_fd(self.shm.descriptor(), PollFlags::IN)];
        let time = time.try_into().unwrap();
        rustix::io::retry_on_intr(|| poll(&mut files, Some(&time))).unwrap() == 1
    }

    pub(crate) fn take(&mut self) -> Span {
        self.wait(|rank| !rank.log.gifts.is_empty());
        self.log.gifts.pop_front().unwrap()
    }

    pub(crate) fn await_close(&mut self) {
        self.wait(|rank| !rank.log.closed.is_empty());
    }
}

pub(crate) fn sockets() -> (UnixStream, UnixStream) {
    let (near, far) = UnixStream::pair().unwrap();
    for socket in [&near, &far] {
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        socket.set_write_timeout(Some(DEADLINE)).unwrap();
    }
    (near, far)
}

pub(crate) fn links(dialler: &Handshaker, answerer: &Handshaker) -> (Link, Link) {
    let (near, far) = sockets();
    thread::scope(|scope| {
        let far = scope.spawn(|| answerer.handshake(far, false).unwrap());
        (dialler.handshake(near, true).unwrap(), far.join().unwrap())
    })
}

pub(crate) fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

pub(crate) fn filled(pool: &Pool, len: usize) -> Span {
    let mut span = pool.alloc(len).unwrap();
    span.copy_from_slice(&pattern(len));
    span
}
