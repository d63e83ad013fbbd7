//! The staging memory through which one rank streams to all its peers.

use crate::cells::Cells;
use crate::copy::{LINE, PAGE};

pub(crate) const CHUNK: usize = 32 << 10;
const COUNT: usize = 64;
/// A page to spare lets the bytes start anywhere in a page.
const STRIDE: usize = CHUNK + PAGE;
pub(crate) const CHUNKS_SIZE: usize = COUNT * STRIDE;

/// The sole right to write one chunk.
#[derive(Debug)]
pub(crate) struct Chunk(usize);

#[derive(Debug)]
pub(crate) struct Chunks {
    cells: Cells<CHUNKS_SIZE>,
    /// A stack, so that few chunks are ever touched.
    free: Vec<Chunk>,
}

impl Chunks {
    pub(crate) fn new(cells: Cells<CHUNKS_SIZE>) -> Self {
        Self { cells, free: (0..COUNT).rev().map(Chunk).collect() }
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        self.free.is_empty()
    }

    /// Copies at most [`CHUNK`] bytes into a free chunk, and returns it with their offset.
    pub(crate) fn fill(&mut self, bytes: &[u8], bypasses_cache: bool) -> Option<(Chunk, usize)> {
        let chunk = self.free.pop()?;
        // Large buffers tend to start alike within a page, so half a page from the source is also
        // far from the destination, and neither copy's loads are mistaken for its stores.
        let offset = chunk.0 * STRIDE + (bytes.as_ptr().addr() + PAGE / 2) % PAGE / LINE * LINE;
        assert!(bytes.len() <= CHUNK);
        // SAFETY: the bytes stay within a chunk that was free, which no peer is reading.
        unsafe {
            match bypasses_cache {
                true => self.cells.write_past_cache(offset, bytes),
                false => self.cells.write(offset, bytes),
            }
        }
        Some((chunk, offset))
    }

    /// Takes back a chunk that its peer has finished with.
    pub(crate) fn put_back(&mut self, chunk: Chunk) {
        self.free.push(chunk);
    }
}
