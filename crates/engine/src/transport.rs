//! What the engine needs of a network.
//!
//! A transport holds at most one link to each peer. Links are made elsewhere and attached through
//! the transport's own methods, after which [`Sink::opened`] reports them. Every method is called
//! under the engine's lock, so none may block.

use std::io;

use pinwire_memory::{Payload, RegionId, Span, Words};

use crate::remote::{Access, Pinned, WindowKey};

/// Names a process for as long as this one runs. Ids are small, dense and never reused, so they
/// can index a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PeerId(pub u32);

impl PeerId {
    /// The peer's place in a table.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The engine's part of a frame. A transport carries it unread.
pub type Header = [u64; 4];

/// Tells a peer where to [`Transport::read`]. The engine carries it unread.
pub type RemoteKey = [u64; 3];

/// Names the bytes of one message, among those streamed from one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamId(pub u64);

/// Names a [`Transport::read`] in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReadId(pub usize);

/// The message sizes at which a link is best served by another protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The largest payload that [`Transport::send`] takes. At least [`Limits::MIN_FRAME`].
    pub frame: usize,
    /// The largest message that is streamed without waiting for a receive. At least `frame`.
    pub eager: usize,
    /// The smallest message worth offering to [`Transport::expose`].
    pub expose: usize,
}

impl Limits {
    /// Room for the largest of the engine's own frames.
    pub const MIN_FRAME: usize = 256;
}

/// Whether a frame may wait for company.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// It leaves in this call, with all that came before it, if the network has room.
    Now,
    /// It may wait for the next poll or flush, but only as part of a burst: a lone frame leaves now.
    Soon,
}

/// Moves frames and bulk data to peers, reliably. Frames, gifts and stream bytes for one peer
/// arrive in the order that they were accepted.
///
/// Calls that name a peer with no open link refuse, and never panic. A link that fails is reported
/// by a later poll, after everything that arrived on it.
pub trait Transport {
    /// Copies one frame out. Returns `false`, having done nothing, when the link has no room.
    fn send(&mut self, peer: PeerId, header: &Header, payload: &[u8], urgency: Urgency) -> bool;

    /// Copies out a prefix of `bytes`, which is not empty, and returns its length: zero when the
    /// link has no room.
    ///
    /// Until all of `bytes` is taken, the next call for this peer is for the rest of them, though
    /// perhaps from another address. Frames may be sent in between, and such a frame may fall
    /// behind later bytes of this stream, but of no other.
    fn stream(&mut self, peer: PeerId, stream: StreamId, bytes: &[u8]) -> usize;

    /// Hands what has arrived to `sink`, and pushes output along. Says whether anything happened.
    ///
    /// This is the spin loop, so it is cheap when idle. It does a bounded amount of work, and serves
    /// peers fairly. It leaves the signal that follows [`Transport::arm`] for
    /// [`Transport::check`] to consume, since another thread may be asleep on it.
    fn poll(&mut self, sink: &mut impl Sink) -> bool;

    /// Shows `take` the next frame from `peer`, if one is ready and looking costs next to nothing.
    /// The frame is consumed if `take` returns `true`, which this then returns too. With `linger`,
    /// it may spin for a fraction of a microsecond for one to come.
    fn take_frame(
        &mut self,
        _peer: PeerId,
        _linger: bool,
        _take: impl FnOnce(&Header, &[u8]) -> bool,
    ) -> bool {
        false
    }

    /// Does what is too slow for every poll: consumes wake-up signals, notices dead links, and lets
    /// go of retired regions. Called after every sleep, and every millisecond or so of spinning.
    fn check(&mut self, sink: &mut impl Sink);

    /// Prepares to sleep on the transport's descriptor. Returns `false` if a poll has work already.
    ///
    /// After `true`, the descriptor becomes readable when anything arrives, a link fails, a read
    /// ends, or a link that refused output or holds some has room again. It stays readable until
    /// [`Transport::check`] or until a poll has done that work.
    fn arm(&mut self) -> bool;

    /// Sends whatever [`Urgency::Soon`] held back, as far as the network has room.
    fn flush(&mut self) {}

    /// Whether accepted output needs more polls to leave this process.
    fn has_output(&self) -> bool {
        false
    }

    /// Ends a link once accepted output is sure to arrive even if this process exits. Input may be
    /// dropped from now on. [`Sink::closed`] follows, without the peer's program taking part.
    fn close(&mut self, peer: PeerId);

    /// Ends a link at once, dropping output. [`Sink::closed`] follows within a bounded time.
    fn abort(&mut self, peer: PeerId);

    /// The engine will never name `peer` again. Its link has closed.
    fn forget(&mut self, _peer: PeerId) {}

    /// Lets `peer` read `payload` directly, if this transport can. The engine keeps the payload
    /// unchanged until the peer says that it has finished, or the link has closed.
    fn expose(&mut self, _peer: PeerId, _payload: &Payload) -> Option<RemoteKey> {
        None
    }

    /// Starts to copy `len` bytes that `peer` exposed to the start of `into`, which is long enough.
    /// [`Sink::read_ended`] follows. Gives `into` back if it cannot, and the bytes are streamed.
    fn read(
        &mut self,
        _peer: PeerId,
        _read: ReadId,
        _key: RemoteKey,
        _len: usize,
        into: Span,
    ) -> Result<(), Span> {
        Err(into)
    }

    /// Sends a frame whose payload is `gift` itself, with no copy, or says why not.
    fn give(&mut self, _peer: PeerId, _header: &Header, gift: Span) -> Result<(), Refused> {
        Err(Refused::MustCopy(gift))
    }

    /// Lets `peer` map a window until it is retired, if this transport can.
    fn share_window(&mut self, _peer: PeerId, _words: &Words) {}

    /// Maps a window that `peer` has shared.
    fn map_window(&mut self, _peer: PeerId, _window: RegionId) -> Option<Words> {
        None
    }

    /// Registers a window, for any link's [`Transport::access`].
    fn pin_window(&mut self, _words: &Words) -> Option<Pinned> {
        None
    }

    /// Makes a link to `me` that serves only [`Transport::access`], unless there is one. The sink
    /// hears neither that it opens nor that it closes.
    fn loop_back(&mut self, _me: PeerId) {}

    /// Whether [`Transport::access`] works on the link to `peer`.
    fn can_access(&mut self, _peer: PeerId) -> bool {
        false
    }

    /// Starts an access to a window that `peer` pinned, or gives it back. [`Sink::access_ended`]
    /// follows. An access that has ended takes effect before whatever the link carries next.
    fn access(&mut self, _peer: PeerId, access: Access) -> Result<(), Access> {
        Err(access)
    }

    /// Makes a short get, and says whether it ended within microseconds. If not, it may still be on
    /// its way, with `into` left alone: keep the key valid until a later access to `peer` has ended.
    fn get_briefly(&mut self, _peer: PeerId, _: WindowKey, _offset: usize, _: &mut [u8]) -> bool {
        false
    }
}

/// Why a gift came back.
#[derive(Debug)]
pub enum Refused {
    /// The link has no room just now.
    NoRoom(Span),
    /// This memory cannot be handed to this peer.
    MustCopy(Span),
}

/// Where a transport reports. All of it may be a peer's invention, and is checked behind this trait.
pub trait Sink {
    /// A link was attached. This comes before anything that arrives on it.
    fn opened(&mut self, peer: PeerId, limits: Limits);

    /// A frame arrived.
    fn frame(&mut self, peer: PeerId, header: &Header, payload: &[u8]);

    /// A frame arrived from [`Transport::give`].
    fn gift(&mut self, peer: PeerId, header: &Header, gift: Span);

    /// Where the rest of a stream's bytes belong. It is empty if they are not wanted, and the
    /// transport then drops them. Its address may change between calls.
    fn landing(&mut self, peer: PeerId, stream: StreamId) -> &mut [u8];

    /// The first `len` bytes of the latest [`Sink::landing`] were written.
    fn landed(&mut self, peer: PeerId, stream: StreamId, len: usize);

    /// A read has let go of its destination. If it failed, its link closes next.
    fn read_ended(&mut self, read: ReadId, into: Span, succeeded: bool);

    /// An access has let go of its data. It comes with an atomic's old value, or else any, and with
    /// none if its link has closed.
    fn access_ended(&mut self, _access: Access, _outcome: Option<u64>) {}

    /// A link has ended, after all its reads. Neither side will touch memory that the other exposed.
    /// `cause` is absent if either side closed it or the peer's process ended.
    fn closed(&mut self, peer: PeerId, cause: Option<io::Error>);

    /// Whether a waiting caller has its message. Frames that can stay where they are at no cost
    /// should, since the caller's next receive can then take them with no extra copy.
    fn is_satisfied(&self) -> bool;

    /// Copies stream bytes that arrived in the transport's own memory.
    fn streamed(&mut self, peer: PeerId, stream: StreamId, bytes: &[u8]) {
        let landing = self.landing(peer, stream);
        let len = landing.len().min(bytes.len());
        if len > 0 {
            landing[..len].copy_from_slice(&bytes[..len]);
            self.landed(peer, stream, len);
        }
    }
}
