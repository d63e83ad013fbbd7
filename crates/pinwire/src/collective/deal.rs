//! Describes the short data that an agreement round carries, and holds what it has brought.

use std::alloc::{Layout, handle_alloc_error};
use std::borrow::BorrowMut;
use std::cell::Cell;
use std::ops::Range;

use pinwire_memory::{Span, copy_bytes};

/// Combines a later run of ranks' bytes into an earlier run's.
pub(super) type Fold<'a> = dyn FnMut(&mut [u8], &[u8]) + Send + 'a;

/// Whose parts each rank gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flow {
    All,
    From(usize),
    To(usize),
    /// Those of earlier ranks.
    Earlier,
    EarlierAndOwn,
}

/// How a sender's bytes become parts, and what becomes of those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// It has one part for everyone.
    Whole,
    /// It has another part for each rank.
    Split,
    /// It has one part, which may be combined with all others on the way.
    Operand,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Deal {
    pub(super) flow: Flow,
    pub(super) form: Form,
    /// The bytes of one part.
    pub(super) len: usize,
}

impl Deal {
    #[inline]
    pub(super) fn to_all(form: Form, len: usize) -> Self {
        Self { flow: Flow::All, form, len }
    }

    /// The ranks whose parts go to `rank`.
    #[inline]
    pub(super) fn senders(&self, rank: usize, size: usize) -> Range<usize> {
        match self.flow {
            Flow::From(root) => root..root + 1,
            Flow::To(root) if root != rank => 0..0,
            Flow::All | Flow::To(_) => 0..size,
            Flow::Earlier => 0..rank,
            Flow::EarlierAndOwn => 0..rank + 1,
        }
    }

    /// The ranks that have parts for anyone.
    #[inline]
    pub(super) fn dealers(&self, size: usize) -> Range<usize> {
        if let Flow::From(root) = self.flow { root..root + 1 } else { 0..size }
    }

    /// The bytes of all of one sender's parts.
    #[inline]
    pub(super) fn row(&self, size: usize) -> usize {
        if self.form == Form::Split { self.len.saturating_mul(size) } else { self.len }
    }
}

/// The parts that a round has brought, in rank order. Each is aligned for the call's elements.
pub(super) struct Hand<R> {
    pub(super) room: R,
    pub(super) first: usize,
    pub(super) stride: usize,
    pub(super) count: usize,
    pub(super) len: usize,
}

impl<R: BorrowMut<Room>> Hand<R> {
    /// Lays the parts side by side at the start of `into`.
    #[inline(always)]
    pub(super) fn spread(mut self, into: &mut [u8]) {
        let bytes = self.room.borrow_mut().bytes();
        for index in 0..self.count {
            let part = &bytes[self.first + index * self.stride..][..self.len];
            copy_bytes(&mut into[index * self.len..][..self.len], part);
        }
    }

    /// Combines the parts into `into`, unless there are none.
    #[inline(always)]
    pub(super) fn fold(mut self, into: &mut [u8], fold: &mut Fold<'_>) {
        if self.count > 0 && self.len > 0 {
            let (total, rest) = self.room.borrow_mut().bytes()[self.first..].split_at_mut(self.len);
            for index in 1..self.count {
                fold(total, &rest[index * self.stride - self.len..][..self.len]);
            }
            copy_bytes(into, total);
        }
    }
}

/// Memory for a round's messages, with whatever it last held. Each thread keeps one, since a short round
/// is over in about the time that an allocation takes.
pub(super) struct Room(Option<Box<Span>>);

thread_local!(static SPARE: Cell<Option<Box<Span>>> = const { Cell::new(None) });

impl Room {
    /// `align` is a power of two. Like a `Vec`, it ends the process if the heap has no memory.
    #[inline]
    pub(super) fn new(len: usize, align: usize) -> Self {
        let spare = SPARE.try_with(Cell::take).ok().flatten();
        let suits = |span: &Span| span.len() >= len && span.as_ptr().addr() & (align - 1) == 0;
        Self(Some(spare.filter(|span| suits(span)).unwrap_or_else(|| allocate(len, align))))
    }

    #[inline]
    pub(super) fn bytes(&mut self) -> &mut [u8] {
        self.0.as_deref_mut().map_or(&mut [], |span| span)
    }
}

impl Drop for Room {
    #[inline(always)]
    fn drop(&mut self) {
        _ = SPARE.try_with(|spare| spare.set(self.0.take()));
    }
}

#[cold]
fn allocate(len: usize, align: usize) -> Box<Span> {
    const LINE: usize = 64;
    let span = Span::on_heap(len.next_power_of_two(), align.max(LINE));
    Box::new(span.unwrap_or_else(|_| handle_alloc_error(Layout::new::<u8>())))
}
