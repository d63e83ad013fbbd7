//! Writes records into a ring.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use pinwire_engine::transport::Header;

use super::{
    Corrupt, HEADER_AT, MAX_PACKED, PACKED, PACKED_ROOM, PAYLOAD_AT, PREFIX, RING_SIZE, lines_for,
    offset, slot, stamp,
};
use crate::cells::Cells;
use crate::layout::{MAX_PAYLOAD, RING_LINES};

/// How far ahead of a run of one-line records their lines are claimed.
const LOOKAHEAD: u64 = 24;

/// The writing end. Positions count lines from the start of time.
#[derive(Debug)]
pub(crate) struct Producer {
    cells: Cells<RING_SIZE>,
    written: u64,
    consumed: u64,
    /// Lines that began with something other than a stamp on their last lap.
    is_unstamped: [bool; RING_LINES],
    /// The position after the last packed line, which takes more while that is `written`.
    packed_until: u64,
    packed_len: usize,
    packed_header: Header,
}

impl Producer {
    pub(crate) fn new(cells: Cells<RING_SIZE>) -> Self {
        Self {
            cells,
            written: 0,
            consumed: 0,
            is_unstamped: [false; RING_LINES],
            packed_until: u64::MAX,
            packed_len: 0,
            packed_header: Header::default(),
        }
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
        self.advance(lines);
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

    /// As [`Producer::push`], in the last record's line if that was packed too. Every packed record
    /// has one kind, and a payload of [`MAX_PACKED`] bytes at most.
    #[inline(always)]
    pub(crate) fn pack(&mut self, kind: u8, header: &Header, payload: &[u8]) -> bool {
        assert!(payload.len() <= MAX_PACKED);
        let (mut mask, mut len) = (0, PREFIX + payload.len());
        for (index, word) in header.iter().enumerate() {
            if *word != self.packed_header[index] {
                (mask, len) = (mask | 1 << index, len + size_of_val(word));
            }
        }
        if self.packed_until != self.written || self.packed_len + len > PACKED_ROOM {
            if !self.has_room(0) {
                return false;
            }
            self.advance(1);
            self.claim_ahead(1);
            (self.packed_until, self.packed_len) = (self.written, 0);
        }
        let (position, line) = (self.written - 1, offset(self.written - 1));
        let mut at = line + HEADER_AT + self.packed_len + PREFIX;
        // SAFETY: the consumer reads only as much of the line as its stamp says.
        unsafe {
            self.cells.write(at - PREFIX, &[mask, payload.len() as u8]);
            for index in (0..header.len()).filter(|index| mask >> index & 1 != 0) {
                self.packed_header[index] = header[index];
                self.cells.write(at, &header[index].to_ne_bytes());
                at += size_of::<u64>();
            }
            self.cells.write(at, payload);
        }
        self.packed_len += len;
        // Release: pairs with `Consumer::stamp`.
        let stamp = stamp(position, kind, usize::from(PACKED) | self.packed_len);
        self.cells.word(line).store(stamp, Release);
        true
    }

    /// Moves past lines that there is room for, and that are about to be stamped.
    #[inline(always)]
    fn advance(&mut self, lines: u64) {
        let position = self.written;
        self.written += lines;
        self.is_unstamped[slot(position)] = false;
        for line in 1..lines {
            self.is_unstamped[slot(position + line)] = true;
        }
        // The consumer looks there next, and must not take an old payload for a stamp.
        if self.is_unstamped[slot(self.written)] {
            // Relaxed: published by the stamp.
            self.cells.word(offset(self.written)).store(0, Relaxed);
        }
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
