//! What travels on a socket: frames and chunks of streams, one after another.
//!
//! Each starts with a kind and a length, as two `u32`s. A frame goes on with the engine's header,
//! and a chunk with its stream's id. Then come `length` bytes. Numbers are little-endian.

use std::io;

use pinwire_engine::transport::{Header, StreamId};

pub(crate) const MAX_PAYLOAD: usize = 32 << 10;
/// The most stream bytes that a frame can fall behind, and that one call writes.
pub(crate) const MAX_CHUNK: usize = 512 << 10;
pub(crate) const FRAME_PREFIX: usize = 40;
pub(crate) const CHUNK_PREFIX: usize = 16;

const FRAME: u32 = u32::from_le_bytes(*b"pwF1");
const CHUNK: u32 = u32::from_le_bytes(*b"pwC1");

pub(crate) enum Item<'a> {
    Frame(Header, &'a [u8]),
    /// Only the prefix. The bytes need not have arrived.
    Chunk(StreamId, usize),
}

#[inline]
pub(crate) fn put_frame_prefix(out: &mut Vec<u8>, header: &Header, len: usize) {
    let [a, b, c, d] = *header;
    out.extend_from_slice([lead(FRAME, len), a, b, c, d].map(u64::to_le_bytes).as_flattened());
}

pub(crate) fn put_chunk_prefix(out: &mut Vec<u8>, stream: StreamId, len: usize) {
    out.extend_from_slice([lead(CHUNK, len), stream.0].map(u64::to_le_bytes).as_flattened());
}

/// The item at the start of `bytes` and its size, or `None` until more has arrived.
#[inline]
pub(crate) fn parse(bytes: &[u8]) -> io::Result<Option<(Item<'_>, usize)>> {
    let Some((lead, rest)) = bytes.as_chunks().0.split_first() else { return Ok(None) };
    let lead = u64::from_le_bytes(*lead);
    match (lead as u32, (lead >> 32) as usize) {
        (FRAME, len @ 0..=MAX_PAYLOAD) => {
            let end = FRAME_PREFIX + len;
            let parts = rest.first_chunk().zip(bytes.get(FRAME_PREFIX..end));
            Ok(parts.map(|(words, body)| (Item::Frame(words.map(u64::from_le_bytes), body), end)))
        }
        (CHUNK, len @ 1..=MAX_CHUNK) => {
            let stream = rest.first().map(|id| StreamId(u64::from_le_bytes(*id)));
            Ok(stream.map(|stream| (Item::Chunk(stream, len), CHUNK_PREFIX)))
        }
        _ => Err(garbage(lead)),
    }
}

fn lead(kind: u32, len: usize) -> u64 {
    u64::from(kind) | (len as u64) << 32
}

#[cold]
fn garbage(lead: u64) -> io::Error {
    let text = format!(
        "the peer sent {lead:#018x} where a TCP frame should start; \
         check that every rank runs the same version of pinwire"
    );
    io::Error::new(io::ErrorKind::InvalidData, text)
}
