//! Heap space for payloads that arrive before their receive.

use pinwire_memory::Span;

const SMALLEST: usize = 64;
/// Space up to this size comes in powers of two and is reused.
pub(super) const LARGEST_REUSED: usize = 16 << 10;
const CLASSES: usize = (LARGEST_REUSED / SMALLEST).ilog2() as usize + 1;
const SPARE_LIMIT: usize = 4 << 20;
/// Suits most element types, so that a large payload can become a `Vec` with no copy.
pub(super) const ALIGN: usize = 8;

/// How much space a payload takes.
#[inline]
pub(super) fn footprint(len: usize) -> usize {
    match len {
        0..=SMALLEST => SMALLEST,
        _ if len <= LARGEST_REUSED => len.next_power_of_two(),
        _ => len,
    }
}

#[derive(Debug)]
pub(super) struct Storage {
    spare: [Vec<Span>; CLASSES],
    spare_bytes: usize,
    spare_limit: usize,
}

impl Storage {
    /// Spare space is outside the budget, so it is kept to a small share of that.
    pub(super) fn new(budget: usize) -> Self {
        Self { spare: Default::default(), spare_bytes: 0, spare_limit: SPARE_LIMIT.min(budget / 8) }
    }

    /// A span of at least `len` bytes.
    pub(super) fn take(&mut self, len: usize) -> Option<Span> {
        let size = footprint(len);
        let spare = self.class(size).and_then(Vec::pop);
        self.spare_bytes -= spare.as_ref().map_or(0, |span| span.len());
        spare.or_else(|| Span::on_heap(size, ALIGN).ok())
    }

    /// Takes back what [`Storage::take`] gave.
    pub(super) fn put_back(&mut self, span: Span) {
        let size = span.len();
        if self.spare_bytes + size <= self.spare_limit
            && let Some(class) = self.class(size)
        {
            class.push(span);
            self.spare_bytes += size;
        }
    }

    fn class(&mut self, size: usize) -> Option<&mut Vec<Span>> {
        (size == footprint(size) && size <= LARGEST_REUSED)
            .then(|| &mut self.spare[(size / SMALLEST).ilog2() as usize])
    }
}
