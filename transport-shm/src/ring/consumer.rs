//! Reads records from a ring, and trusts nothing in it.

use std::sync::atomic::Ordering::{Acquire, Release};

use pinwire_engine::transport::Header;

use super::{
    BATCH, Corrupt, HEADER, HEADER_AT, PACKED, PACKED_ROOM, RING_SIZE, lines_for, mark, offset,
};
use crate::cells::Cells;
use crate::layout::MAX_PAYLOAD;

/// How far ahead of a run of short records their lines are fetched. Any further takes more lines
/// that are yet to be written.
const READAHEAD: u64 = 4;

/// A record that is still in the ring.
pub(crate) struct Record<'a> {
    pub(crate) kind: u8,
    pub(crate) header: Header,
    pub(crate) payload: &'a [u8],
    pub(crate) end: Cursor,
}

/// A place between records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cursor {
    position: u64,
    /// What the stamp of a packed line there would say, if all of it had been read.
    unpacked: u16,
}

impl Cursor {
    #[inline]
    fn at(position: u64) -> Self {
        Self { position, unpacked: PACKED }
    }
}

/// The reading end.
#[derive(Debug)]
pub(crate) struct Consumer {
    cells: Cells<RING_SIZE>,
    cursor: Cursor,
    published: u64,
    /// No line is fetched twice, since the producer would lose it twice.
    fetched: u64,
    packed_header: Header,
}

impl Consumer {
    pub(crate) fn new(cells: Cells<RING_SIZE>) -> Self {
        let (cursor, packed_header) = (Cursor::at(0), Header::default());
        Self { cells, cursor, published: 0, fetched: 0, packed_header }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        let Cursor { position, unpacked } = self.cursor;
        self.stamp(position)
            .is_none_or(|stamp| stamp as u16 == unpacked && self.stamp(position + 1).is_none())
    }

    /// Whether the next record is there, and has one line to itself.
    #[inline]
    pub(crate) fn has_short(&self) -> bool {
        let stamp = self.stamp(self.cursor.position);
        stamp.is_some_and(|stamp| lines_for(usize::from(stamp as u16)) == 1)
    }

    /// Shows the next record to `visit`, if there is one, and moves past it.
    #[inline]
    pub(crate) fn pop<R>(
        &mut self,
        visit: impl FnOnce(Record<'_>) -> R,
    ) -> Result<Option<R>, Corrupt> {
        let Some(record) = self.peek()? else { return Ok(None) };
        let end = record.end;
        let result = visit(record);
        self.skip_to(end);
        Ok(Some(result))
    }

    /// The next record, if there is one.
    #[inline(always)]
    pub(crate) fn peek(&mut self) -> Result<Option<Record<'_>>, Corrupt> {
        let Some(mut stamp) = self.stamp(self.cursor.position) else { return Ok(None) };
        if stamp as u16 == self.cursor.unpacked {
            let Some(next) = self.leave_packed_line() else { return Ok(None) };
            stamp = next;
        }
        let (kind, len) = ((stamp >> 16) as u8, usize::from(stamp as u16));
        if len > MAX_PAYLOAD {
            return self.unpack(kind, stamp as u16).map(Some).ok_or(Corrupt);
        }
        let position = self.cursor.position;
        // SAFETY: the producer leaves a stamped record alone until we publish a later position.
        let body = unsafe { self.cells.read(offset(position) + HEADER_AT, HEADER + len) };
        let (header, payload) = body.split_at(HEADER);
        let end = Cursor::at(position + lines_for(len) as u64);
        Ok(Some(Record { kind, header: bytemuck::pod_read_unaligned(header), payload, end }))
    }

    /// Moves past the record that [`Consumer::peek`] showed.
    #[inline(always)]
    pub(crate) fn skip_to(&mut self, end: Cursor) {
        self.cursor = end;
    }

    /// Whether the producer is owed a [`Consumer::publish`].
    #[inline]
    pub(crate) fn has_batch(&self) -> bool {
        self.cursor.position - self.published >= BATCH
    }

    /// Gives the producer back every line that was popped.
    #[inline]
    pub(crate) fn publish(&mut self) {
        self.published = self.cursor.position;
        // Release: pairs with `Producer::published`.
        self.cells.word(0).store(self.published, Release);
    }

    /// Follows the last record that a packed line had. Returns the stamp to go on with, if any.
    #[inline(never)]
    fn leave_packed_line(&mut self) -> Option<u64> {
        let Cursor { position, unpacked } = self.cursor;
        let next = self.stamp(position + 1)?;
        // Only now is this line known to take no more.
        let last = self.stamp(position)?;
        if last as u16 != unpacked {
            return Some(last);
        }
        self.cursor = Cursor::at(position + 1);
        if next as u16 >= PACKED {
            self.expect_run();
        }
        Some(next)
    }

    /// Starts to fetch the lines behind this one, so that they travel together.
    #[inline]
    pub(crate) fn expect_run(&mut self) {
        self.fetched = self.fetched.max(self.cursor.position);
        while self.fetched < self.cursor.position + READAHEAD {
            self.fetched += 1;
            self.cells.fetch(offset(self.fetched));
        }
    }

    /// The next record of a packed line, unless the line is corrupt.
    #[inline(always)]
    fn unpack(&mut self, kind: u8, used: u16) -> Option<Record<'_>> {
        let Cursor { position, unpacked } = self.cursor;
        let (start, end) = (usize::from(unpacked - PACKED), usize::from(used.checked_sub(PACKED)?));
        let len = end.checked_sub(start).filter(|_| end <= PACKED_ROOM)?;
        // SAFETY: the producer only appends to a packed line until we publish a later position.
        let bytes = unsafe { self.cells.read(offset(position) + HEADER_AT + start, len) };
        let (&[mask, len], mut rest) = bytes.split_first_chunk()?;
        if mask != 0 {
            for index in (0..self.packed_header.len()).filter(|index| mask >> index & 1 != 0) {
                let word;
                (word, rest) = rest.split_first_chunk()?;
                self.packed_header[index] = u64::from_ne_bytes(*word);
            }
        }
        let (payload, rest) = rest.split_at_checked(len.into())?;
        let end = Cursor { position, unpacked: used - rest.len() as u16 };
        Some(Record { kind, header: self.packed_header, payload, end })
    }

    #[inline]
    fn stamp(&self, position: u64) -> Option<u64> {
        // Acquire: pairs with `Producer::push` and `Producer::pack`.
        let stamp = self.cells.word(offset(position)).load(Acquire);
        ((stamp >> 32) as u32 == mark(position)).then_some(stamp)
    }
}
