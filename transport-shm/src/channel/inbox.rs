//! Checks a peer's records and hands them to the engine.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use pinwire_engine::transport::{PeerId, Sink, StreamId};
use pinwire_memory::{Lender, Limit, Pool, Region, RegionId, Span};

use super::Commons;
use crate::cells::Cells;
use crate::chunks::{CHUNK, CHUNKS_SIZE};
use crate::clock::now;
use crate::cma::Taker;
use crate::copy::copy;
use crate::gifts::{Deed, Loans, Tenancy};
use crate::layout::kind;
use crate::method::Chooser;
use crate::regions::Mapped;
use crate::ring::Record;
use crate::socket::{Contents, Listener, Notice};
use crate::spare::Spare;
use crate::{corrupt, peer_reached};

/// What it takes to make sense of a peer's records.
#[derive(Debug)]
pub(super) struct Inbox {
    pub(super) peer: PeerId,
    pub(super) listener: Listener,
    pub(super) tenancy: Arc<Tenancy>,
    pub(super) peers_chunks: Cells<CHUNKS_SIZE>,
    pub(super) taker: Taker,
    pub(super) chooser: Chooser,
    pub(super) peer_has_closed: Cells<8>,
    pub(super) has_heard_end: bool,
    pub(super) regions: Mapped,
    pub(super) loans: Loans,
}

impl Inbox {
    /// Returns the record's kind.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        record: Record<'_>,
        sink: &mut impl Sink,
        commons: &mut Commons,
    ) -> io::Result<u8> {
        if record.kind == kind::FRAME {
            sink.frame(self.peer, &record.header, record.payload);
        } else {
            self.deliver_bulk(&record, sink, commons)?;
        }
        Ok(record.kind)
    }

    #[inline(never)]
    fn deliver_bulk(
        &mut self,
        &Record { kind, ref header, payload, .. }: &Record<'_>,
        sink: &mut impl Sink,
        commons: &mut Commons,
    ) -> io::Result<()> {
        let deed = || bytemuck::try_pod_read_unaligned(payload).map_err(|_| corrupt("half a gift"));
        match kind {
            kind::BYTES => self.land(StreamId(header[0]), payload, sink),
            kind::CHUNK => {
                self.land(StreamId(header[0]), self.chunk(header[1], header[2])?, sink);
                self.time_stream(payload);
            }
            kind::OFFER if self.taker.claim(header) => {
                let (time, transfer) = payload.split_first_chunk().unwrap_or((&[0; 8], &[]));
                let (stream, time) = (StreamId(header[0]), u64::from_ne_bytes(*time));
                let len = self.taker.take(header, time, sink.landing(self.peer, stream));
                if len > 0 {
                    sink.landed(self.peer, stream, len);
                    self.time_stream(transfer);
                }
            }
            kind::OFFER => {}
            kind::GIFT => sink.gift(self.peer, header, self.lease(deed()?, commons)?),
            kind::HOMECOMING => {
                let span = self.loans.come_home(deed()?, &mut commons.lending);
                let span = span.ok_or_else(|| corrupt("the return of what was not lent"))?;
                sink.gift(self.peer, header, span);
            }
            kind::RELEASE => {
                let span = self.loans.release(header[0], &mut commons.lending);
                span.ok_or_else(|| corrupt("the release of no loan"))?;
            }
            _ => return Err(corrupt("a record of no known kind")),
        }
        Ok(())
    }

    fn chunk(&self, offset: u64, len: u64) -> io::Result<&[u8]> {
        if len > CHUNK as u64 || offset > CHUNKS_SIZE as u64 - len {
            return Err(corrupt("a chunk that is out of bounds"));
        }
        // SAFETY: the peer leaves a chunk alone until we publish a position past its record.
        Ok(unsafe { self.peers_chunks.read(offset as usize, len as usize) })
    }

    /// As [`Sink::streamed`], with a copy that is fast at every alignment.
    fn land(&self, stream: StreamId, bytes: &[u8], sink: &mut impl Sink) {
        let landing = sink.landing(self.peer, stream);
        let len = landing.len().min(bytes.len());
        if len > 0 {
            // SAFETY: both slices hold `len` bytes, and one is borrowed uniquely.
            unsafe { copy(bytes.as_ptr(), landing.as_mut_ptr(), len) };
            sink.landed(self.peer, stream, len);
        }
    }

    fn lease(&mut self, deed: Deed, commons: &mut Commons) -> io::Result<Span> {
        let id = RegionId(deed.region);
        let region = match self.region(id, Contents::Buffers, commons) {
            Ok(region) => region,
            Err(cause) => {
                let copy = self.regions.copy_out(id, deed.offset, deed.len).ok_or(cause)?;
                self.tenancy.take_back(deed.token);
                return Ok(copy);
            }
        };
        // SAFETY: the peer keeps the span among its loans until it gets the token back or hears the
        // socket end, which the tenancy prevents.
        let gift = unsafe {
            Span::leased(region, deed.offset, deed.len, self.tenancy.clone(), deed.token)
        };
        let gift = gift.ok_or_else(|| corrupt("a gift that is out of bounds"))?;
        if commons.departed.are_too_many()
            && let Ok(mut copy) = Pool::global().alloc(gift.len())
        {
            copy.copy_from_slice(&gift);
            return Ok(copy);
        }
        Ok(gift)
    }

    /// A region is on the socket before any record names it.
    pub(super) fn region(
        &mut self,
        id: RegionId,
        contents: Contents,
        commons: &mut Commons,
    ) -> io::Result<Arc<Region>> {
        if !self.regions.contains(id) {
            // Another thread may be asleep on a bell that is about to be swallowed.
            commons.waker.nudge();
            self.listen(&mut commons.spare)?;
        }
        self.regions.get(id, contents)
    }

    /// Follows a record whose payload ends with a [`Transfer`](crate::method::Transfer) if its stream
    /// has.
    fn time_stream(&mut self, transfer: &[u8]) {
        if let Ok(transfer) = bytemuck::try_pod_read_unaligned(transfer) {
            self.chooser.learn(transfer, now());
        }
    }

    pub(super) fn listen(&mut self, spare: &mut Spare) -> io::Result<()> {
        while !self.has_heard_end {
            match self.listener.next(spare)? {
                None => break,
                Some(Notice::Bell) => {}
                Some(Notice::Shown(id, contents, file)) => self.regions.insert(id, contents, file),
                Some(Notice::Retired(id)) => self.regions.remove(id),
                Some(Notice::End) => self.has_heard_end = true,
            }
            spare.reserve();
        }
        Ok(())
    }

    pub(super) fn peer_has_closed(&self) -> bool {
        // Acquire: pairs with `Channel::end`.
        self.peer_has_closed.word(0).load(Acquire) != 0
    }

    /// The limit that made the peer end the link, if one did.
    pub(super) fn peers_cause(&self) -> Option<io::Error> {
        // Acquire: as above.
        Limit::from_number(self.peer_has_closed.word(0).load(Acquire) >> 1).map(peer_reached)
    }
}
