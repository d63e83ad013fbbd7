//! How a transport reports to the engine.

use std::io;

use pinwire_memory::{Span, copy_bytes};

use super::access::Access;
use super::ids::{Header, Limits, PeerId, ReadId, StreamId};

/// Where a transport reports. All of it may be a peer's invention, and is checked behind this trait.
pub trait Sink {
    /// A link was attached. This comes before anything that arrives on it.
    fn opened(&mut self, peer: PeerId, limits: Limits);

    /// A frame arrived.
    fn frame(&mut self, peer: PeerId, header: &Header, payload: &[u8]);

    /// A frame arrived from [`Bulk::give`](super::Bulk::give).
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
            copy_bytes(&mut landing[..len], &bytes[..len]);
            self.landed(peer, stream, len);
        }
    }
}
