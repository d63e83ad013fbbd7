//! Copies straight out of a peer's region.

use std::sync::Arc;

use pinwire_engine::transport::ReadId;
use pinwire_memory::{Region, Span};

use crate::copy::copy;

/// Some tens of microseconds of copying, after which other peers get their turn.
const STEP: usize = 256 << 10;

#[derive(Debug)]
pub(crate) struct Read {
    pub(crate) id: ReadId,
    pub(crate) into: Span,
    region: Arc<Region>,
    offset: usize,
    len: usize,
    copied: usize,
}

impl Read {
    /// Gives `into` back unless both it and the region hold the bytes.
    pub(crate) fn new(
        id: ReadId,
        region: Arc<Region>,
        offset: usize,
        len: usize,
        into: Span,
    ) -> Result<Self, Span> {
        if len > into.len() || offset.checked_add(len).is_none_or(|end| end > region.size()) {
            return Err(into);
        }
        Ok(Self { id, into, region, offset, len, copied: 0 })
    }

    /// Copies some more, and says whether that was all.
    pub(crate) fn step(&mut self) -> bool {
        let len = STEP.min(self.len - self.copied);
        let to = self.into[self.copied..].as_mut_ptr();
        // SAFETY: `new` checked both ranges, and what a peer exposes is not a span of ours. It
        // stays unchanged unless the peer ends the link, and the caller then disowns the copy.
        unsafe { copy(self.region.base().add(self.offset + self.copied).as_ptr(), to, len) };
        self.copied += len;
        self.copied == self.len
    }
}
