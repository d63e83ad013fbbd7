//! What lies where in shared memory. Any change here needs a new [`VERSION`].

use std::sync::Arc;

use pinwire_memory::Region;

use crate::cells::Cells;
use crate::chunks::CHUNKS_SIZE;
use crate::copy::PAGE;
use crate::ring::RING_SIZE;
use crate::signal::{Doorbell, SIGNAL_SIZE};

pub(crate) const VERSION: u64 = u64::from_be_bytes(*b"pwshm\0\x02\0");

pub(crate) const RING_LINES: usize = 256;
/// 8 KiB, and what shares the line of its header.
pub(crate) const MAX_PAYLOAD: usize = (8 << 10) + 24;
/// About as many fences as one heavy barrier costs.
pub(crate) const FENCED_CHANGES: u64 = 256;

/// The kinds of record.
pub(crate) mod kind {
    /// The engine's header and payload.
    pub(crate) const FRAME: u8 = 1;
    /// Stream bytes as the payload. The header starts with the stream.
    pub(crate) const BYTES: u8 = 2;
    /// Stream bytes in the sender's chunks. The header starts with the stream, offset and length.
    /// The last of a stream has its [`Transfer`](crate::method::Transfer) as the payload.
    pub(crate) const CHUNK: u8 = 3;
    /// The engine's header, and a [`Deed`](crate::gifts::Deed) to the sender's memory.
    pub(crate) const GIFT: u8 = 4;
    /// The engine's header, and a [`Deed`](crate::gifts::Deed) to memory that the receiver lent.
    pub(crate) const HOMECOMING: u8 = 5;
    /// A gift was dropped. The header starts with its token.
    pub(crate) const RELEASE: u8 = 6;
    /// Stream bytes in the sender's own memory: see [`cma`](crate::cma). The payload is the time of the
    /// offer, and then as a chunk's.
    pub(crate) const OFFER: u8 = 7;
}

/// The memory that a rank shows to all its peers.
#[derive(Debug)]
pub(crate) struct Home {
    pub(crate) doorbell: Doorbell,
    pub(crate) chunks: Cells<CHUNKS_SIZE>,
}

impl Home {
    pub(crate) const SIZE: usize = PAGE + CHUNKS_SIZE;

    pub(crate) fn new(region: &Arc<Region>) -> Self {
        Self { doorbell: Doorbell(Cells::new(region, 0)), chunks: Cells::new(region, PAGE) }
    }
}

/// One direction of a link. A link's region is two of these, the dialler's output first.
#[derive(Debug)]
pub(crate) struct Lane {
    /// Odd once the producer has ended the link. The other bits number any limit that made it.
    pub(crate) is_closed: Cells<8>,
    pub(crate) arrivals: Cells<SIGNAL_SIZE>,
    pub(crate) room: Cells<SIGNAL_SIZE>,
    /// The state of the latest [`kind::OFFER`].
    pub(crate) offer: Cells<8>,
    /// How the consumer would like streams to be sent.
    pub(crate) plans: Cells<8>,
    pub(crate) ring: Cells<RING_SIZE>,
}

impl Lane {
    pub(crate) const RING_AT: usize = 5 * SIGNAL_SIZE;
    pub(crate) const SIZE: usize = (Self::RING_AT + RING_SIZE).next_multiple_of(SIGNAL_SIZE);

    pub(crate) fn new(region: &Arc<Region>, index: usize) -> Self {
        let start = index * Self::SIZE;
        Self {
            is_closed: Cells::new(region, start),
            arrivals: Cells::new(region, start + SIGNAL_SIZE),
            room: Cells::new(region, start + 2 * SIGNAL_SIZE),
            offer: Cells::new(region, start + 3 * SIGNAL_SIZE),
            plans: Cells::new(region, start + 4 * SIGNAL_SIZE),
            ring: Cells::new(region, start + Self::RING_AT),
        }
    }
}
