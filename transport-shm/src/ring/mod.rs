//! A queue of records from one process to another.
//!
//! A record is a stamp, a header and a payload, in whole cache lines. The stamp holds the record's
//! position, so the consumer watches only the line that the next record starts in, and a short
//! record costs one line transfer. A record that starts near the end runs on into slack, so it is
//! always contiguous; the lines that it would have wrapped into sit that lap out.
//!
//! Short records of one kind can instead be *packed* into a line. Each is a mask of the header's words
//! that differ from the last packed record's, a length, those words and the payload. The line's stamp
//! says how much of it is used, and is stored again after each record, so none waits for company.

mod consumer;
mod producer;

use pinwire_engine::transport::Header;

pub(crate) use self::consumer::{Consumer, Record};
pub(crate) use self::producer::Producer;
use crate::layout::{MAX_PAYLOAD, RING_LINES};

const LINE: usize = 64;
const HEADER_AT: usize = size_of::<u64>();
const HEADER: usize = size_of::<Header>();
const PAYLOAD_AT: usize = HEADER_AT + HEADER;
/// The consumer's position comes first, alone in the pair of lines that a prefetcher fetches.
pub(crate) const LINES_AT: usize = 2 * LINE;
pub(crate) const RING_SIZE: usize = LINES_AT + (RING_LINES + lines_for(MAX_PAYLOAD) - 1) * LINE;
/// How many lines the consumer takes before it says so.
const BATCH: u64 = RING_LINES as u64 / 4;

/// Set in the length of a packed line's stamp.
const PACKED: u16 = 1 << 15;
/// A packed record's mask and length.
const PREFIX: usize = 2;
const PACKED_ROOM: usize = LINE - HEADER_AT;
/// Such a payload fits an empty line even with the whole header.
pub(crate) const MAX_PACKED: usize = PACKED_ROOM - PREFIX - HEADER;

// The longest record fits however much of a batch the consumer is keeping quiet about.
const _: () = assert!(lines_for(MAX_PAYLOAD) + BATCH as usize <= RING_LINES);
const _: () = assert!(MAX_PAYLOAD < PACKED as usize);

/// The other side wrote something impossible.
#[derive(Debug, PartialEq)]
pub(crate) struct Corrupt;

const fn lines_for(payload: usize) -> usize {
    (PAYLOAD_AT + payload).div_ceil(LINE)
}

#[inline]
fn slot(position: u64) -> usize {
    position as usize % RING_LINES
}

#[inline]
pub(crate) fn offset(position: u64) -> usize {
    LINES_AT + slot(position) * LINE
}

/// The high half of a stamp. It differs from one lap to the next, and is never zero.
#[inline]
fn mark(position: u64) -> u32 {
    position as u32 | 1 << 31
}

#[inline]
pub(crate) fn stamp(position: u64, kind: u8, len: usize) -> u64 {
    u64::from(mark(position)) << 32 | u64::from(kind) << 16 | len as u64
}
