//! A queue of records from one process to another.
//!
//! A record is a stamp, a header and a payload, in whole cache lines. The stamp holds the record's
//! position, so the consumer watches only the line that the next record starts in, and a short
//! record costs one line transfer. A record that starts near the end runs on into slack, so it is
//! always contiguous; the lines that it would have wrapped into sit that lap out.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use pinwire_engine::transport::Header;

use crate::cells::Cells;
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

/// How far ahead of a run of one-line records their lines are claimed.
const LOOKAHEAD: u64 = 24;
/// How far ahead they are fetched. Any further takes more lines that are yet to be written.
const READAHEAD: u64 = 4;

// The longest record fits however much of a batch the consumer is keeping quiet about.
const _: () = assert!(lines_for(MAX_PAYLOAD) + BATCH as usize <= RING_LINES);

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

/// The writing end. Positions count lines from the start of time.
#[derive(Debug)]
pub(crate) struct Producer {
    cells: Cells<RING_SIZE>,
    written: u64,
    consumed: u64,
    /// Lines that began with something other than a stamp on their last lap.
    is_unstamped: [bool; RING_LINES],
}

impl Producer {
    pub(crate) fn new(cells: Cells<RING_SIZE>) -> Self {
        Self { cells, written: 0, consumed: 0, is_unstamped: [false; RING_LINES] }
    }

    /// The position after the last record.
    pub(crate) fn written(&self) -> u64 {
        self.written
    }

    /// How far the consumer had come at the last [`Producer::refresh`].
    pub(crate) fn consumed(&self) -> u64 {
        self.consumed
    }

    /// How far the consumer says that it has come.
    pub(crate) fn published(&self) -> Result<u64, Corrupt> {
        // Acquire: pairs with `Consumer::publish`, so its reads precede our overwriting.
        let position = self.cells.word(0).load(Acquire);
        (self.consumed..=self.written).contains(&position).then_some(position).ok_or(Corrupt)
    }

    /// Catches up with the consumer. A corrupt position makes no room.
    #[cold]
    pub(crate) fn refresh(&mut self) {
        self.consumed = self.published().unwrap_or(self.consumed);
    }

    /// Whether a record with `len` bytes of payload can be pushed.
    #[inline(always)]
    pub(crate) fn has_room(&mut self, len: usize) -> bool {
        // The line after the record must be free too, since `push` may clear it.
        let next = self.written + lines_for(len) as u64;
        if next + LOOKAHEAD - self.consumed >= RING_LINES as u64 {
            self.refresh();
        }
        len <= MAX_PAYLOAD && next - self.consumed < RING_LINES as u64
    }

    /// Starts to take the next line from the consumer's core, which a push would have to wait for.
    #[inline]
    pub(crate) fn expect_push(&self) {
        self.cells.claim(offset(self.written));
    }

    /// Appends a record, if there is room.
    #[inline(always)]
    pub(crate) fn push(&mut self, kind: u8, header: &Header, payload: &[u8]) -> bool {
        // The same code twice, so that the copy for one line has no loops.
        match lines_for(payload.len()) {
            1 => self.push_lines(1, kind, header, payload),
            _ => self.push_long(kind, header, payload),
        }
    }

    #[inline(never)]
    fn push_long(&mut self, kind: u8, header: &Header, payload: &[u8]) -> bool {
        self.push_lines(lines_for(payload.len()) as u64, kind, header, payload)
    }

    #[inline(always)]
    fn push_lines(&mut self, lines: u64, kind: u8, header: &Header, payload: &[u8]) -> bool {
        if !self.has_room(payload.len()) {
            return false;
        }
        let (position, at) = (self.written, offset(self.written));
        self.written += lines;
        self.is_unstamped[slot(position)] = false;
        for line in 1..lines {
            self.is_unstamped[slot(position + line)] = true;
        }
        // The consumer looks there next, and must not take an old payload for a stamp.
        if self.is_unstamped[slot(self.written)] {
            // Relaxed: published by the stamp below.
            self.cells.word(offset(self.written)).store(0, Relaxed);
        }
        // SAFETY: the consumer has left these lines, and reads only the stamp until that is set.
        unsafe {
            self.cells.write(at + PAYLOAD_AT, payload);
            self.cells.write_words(at + HEADER_AT, header);
        }
        // Release: pairs with `Consumer::stamp`.
        self.cells.word(at).store(stamp(position, kind, payload.len()), Release);
        self.claim_ahead(lines);
        true
    }

    /// Takes as many free lines from the consumer's core as were just used, so that later pushes
    /// find them here. The lines that it may be watching are left alone.
    #[inline]
    fn claim_ahead(&self, lines: u64) {
        let first = self.written + if lines == 1 { LOOKAHEAD } else { 1 };
        let free = (self.consumed + RING_LINES as u64).saturating_sub(first);
        (0..lines.min(free)).for_each(|line| self.cells.claim(offset(first + line)));
    }
}

/// A record that is still in the ring.
pub(crate) struct Record<'a> {
    pub(crate) kind: u8,
    pub(crate) header: Header,
    pub(crate) payload: &'a [u8],
}

/// The reading end.
#[derive(Debug)]
pub(crate) struct Consumer {
    cells: Cells<RING_SIZE>,
    position: u64,
    published: u64,
    /// No line is fetched twice, since the producer would lose it twice.
    fetched: u64,
}

impl Consumer {
    pub(crate) fn new(cells: Cells<RING_SIZE>) -> Self {
        Self { cells, position: 0, published: 0, fetched: 0 }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.stamp().is_none()
    }

    /// Whether the next record is there, and takes one line.
    #[inline]
    pub(crate) fn has_short(&self) -> bool {
        self.stamp().is_some_and(|stamp| lines_for(usize::from(stamp as u16)) == 1)
    }

    /// Starts to fetch the records behind a short one, so that their lines travel together.
    #[inline]
    pub(crate) fn expect_run(&mut self) {
        self.fetched = self.fetched.max(self.position);
        while self.fetched < self.position + READAHEAD {
            self.fetched += 1;
            self.cells.fetch(offset(self.fetched));
        }
    }

    /// Shows the next record to `visit`, if there is one, and moves past it.
    #[inline]
    pub(crate) fn pop<R>(
        &mut self,
        visit: impl FnOnce(Record<'_>) -> R,
    ) -> Result<Option<R>, Corrupt> {
        let Some(record) = self.peek()? else { return Ok(None) };
        let len = record.payload.len();
        let result = visit(record);
        self.skip(len);
        Ok(Some(result))
    }

    /// The next record, if there is one.
    #[inline(always)]
    pub(crate) fn peek(&self) -> Result<Option<Record<'_>>, Corrupt> {
        let Some(stamp) = self.stamp() else { return Ok(None) };
        let (kind, len) = ((stamp >> 16) as u8, usize::from(stamp as u16));
        if len > MAX_PAYLOAD {
            return Err(Corrupt);
        }
        // SAFETY: the producer leaves a stamped record alone until we publish a later position.
        let body = unsafe { self.cells.read(offset(self.position) + HEADER_AT, HEADER + len) };
        let (header, payload) = body.split_at(HEADER);
        Ok(Some(Record { kind, header: bytemuck::pod_read_unaligned(header), payload }))
    }

    /// Moves past the record that [`Consumer::peek`] showed, whose payload had this length.
    #[inline(always)]
    pub(crate) fn skip(&mut self, len: usize) {
        self.position += lines_for(len) as u64;
    }

    /// Whether the producer is owed a [`Consumer::publish`].
    #[inline]
    pub(crate) fn has_batch(&self) -> bool {
        self.position - self.published >= BATCH
    }

    /// Gives the producer back every line that was popped.
    #[inline]
    pub(crate) fn publish(&mut self) {
        self.published = self.position;
        // Release: pairs with `Producer::published`.
        self.cells.word(0).store(self.position, Release);
    }

    #[inline]
    fn stamp(&self) -> Option<u64> {
        // Acquire: pairs with `Producer::push`.
        let stamp = self.cells.word(offset(self.position)).load(Acquire);
        ((stamp >> 32) as u32 == mark(self.position)).then_some(stamp)
    }
}
