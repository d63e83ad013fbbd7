//! Cuts buffers into pieces that travel apart, and puts them together again.

use std::mem;
use std::ops::{Deref, Range};

use pinwire_memory::{Lent, Payload, Span, View};
use smallvec::SmallVec;

use super::call::{Call, Comm};

/// A list with an entry for each rank or so, which in a small group needs no allocation.
pub(super) type Few<T> = SmallVec<[T; 5]>;

/// A call's read-only input.
#[derive(Default)]
pub(super) enum Source {
    #[default]
    None,
    Lent(Lent),
    Shared(View),
    /// The only view of a buffer that is thawed when the call ends.
    Owned(View),
}

impl Source {
    pub(super) fn slice(&self, range: Range<usize>) -> Payload {
        match self {
            Self::None => Payload::default(),
            Self::Lent(lent) => Payload::Lent(lent.slice(range)),
            Self::Shared(view) | Self::Owned(view) => Payload::Shared(view.slice(range)),
        }
    }

    pub(super) fn whole(&self) -> Payload {
        self.slice(0..self.len())
    }
}

impl Deref for Source {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::None => &[],
            Self::Lent(lent) => lent,
            Self::Shared(view) | Self::Owned(view) => view,
        }
    }
}

/// What one rank brings to a call of varying lengths: an input to a gather, or else parts.
#[derive(Default)]
pub(super) struct Offer {
    pub(super) input: Source,
    pub(super) dealt: Dealt,
}

/// The parts that a rank sends or gets.
#[derive(Default)]
pub(super) struct Dealt {
    pub(super) parts: Vec<Span>,
    /// The other rank of each, in a sparse exchange.
    pub(super) ranks: Vec<usize>,
}

impl Offer {
    pub(super) fn input(input: Source) -> Self {
        Self { input, dealt: Dealt::default() }
    }

    pub(super) fn owned_input(input: impl Into<Span>) -> Self {
        Self::input(Source::Shared(input.into().into()))
    }

    pub(super) fn parts(parts: impl IntoIterator<Item: Into<Span>>) -> Self {
        let parts = parts.into_iter().map(Into::into).collect();
        Self { input: Source::None, dealt: Dealt { parts, ranks: Vec::new() } }
    }

    pub(super) fn sparse(parts: impl IntoIterator<Item = (usize, impl Into<Span>)>) -> Self {
        let (ranks, parts) = parts.into_iter().map(|(rank, part)| (rank, part.into())).unzip();
        Self { input: Source::None, dealt: Dealt { parts, ranks } }
    }
}

/// The bounds of consecutive runs of bytes, from zero to the end of the last.
#[derive(Clone, Debug)]
pub(super) struct Parts(Few<usize>);

impl Default for Parts {
    #[inline]
    fn default() -> Self {
        Self(Few::from_buf_and_len([0; _], 1))
    }
}

impl Parts {
    #[inline]
    pub(super) fn of_lengths(lengths: impl IntoIterator<Item = usize>) -> Self {
        let mut parts = Self::default();
        lengths.into_iter().for_each(|len| parts.push(len));
        parts
    }

    #[inline]
    pub(super) fn push(&mut self, len: usize) {
        self.0.push(self.total().saturating_add(len));
    }

    /// `count` parts of whole elements, of which the earlier may have one element more.
    pub(super) fn even(len: usize, element: usize, count: usize) -> Self {
        let (each, left_over) = (len / element / count, len / element % count);
        Self::of_lengths((0..count).map(|part| (each + usize::from(part < left_over)) * element))
    }

    /// The fewest even parts of about `block` bytes at most. None is empty.
    pub(super) fn blocks(len: usize, element: usize, block: usize) -> Self {
        match len {
            0 => Self::default(),
            _ => Self::even(len, element, len.div_ceil(block.max(element))),
        }
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        self.0.len() - 1
    }

    #[inline]
    pub(super) fn total(&self) -> usize {
        self.start(self.count())
    }

    #[inline]
    pub(super) fn start(&self, part: usize) -> usize {
        self.0[part]
    }

    #[inline]
    pub(super) fn range(&self, part: usize) -> Range<usize> {
        self.0[part]..self.0[part + 1]
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count()).map(|part| self.range(part))
    }

    pub(super) fn are_equal(&self) -> bool {
        self.ranges().all(|part| part.len() == self.range(0).len())
    }

    /// Takes `whole` apart. The last piece has whatever lies past the last part.
    pub(super) fn cut(&self, whole: &mut Span) -> Few<Span> {
        let starts = self.0[..self.count()].iter().rev();
        let piece = |&start| if start == 0 { mem::take(whole) } else { whole.split_off(start) };
        let mut pieces: Few<_> = starts.map(piece).collect();
        pieces.reverse();
        pieces
    }
}

impl<C: Comm> Call<'_, C> {
    /// Undoes [`Parts::cut`]. If a failure has replaced a piece, the result is a copy.
    pub(super) fn rejoin(&self, pieces: impl IntoIterator<Item = Span>) -> Span {
        let mut runs: Few<Span> = Few::new();
        for piece in pieces {
            let apart = match runs.last_mut() {
                Some(run) => run.join(piece).err(),
                None => Some(piece),
            };
            runs.extend(apart);
        }
        if runs.len() <= 1 {
            return runs.pop().unwrap_or_default();
        }
        let parts = Parts::of_lengths(runs.iter().map(|run| run.len()));
        let mut copy = self.scratch(parts.total());
        parts.ranges().zip(runs).for_each(|(range, run)| copy[range].copy_from_slice(&run));
        copy
    }

    /// Sends one piece while it receives another. Each is a rank and an index, and is skipped if it
    /// is absent or empty.
    pub(super) async fn shift(
        &mut self,
        pieces: &mut [Span],
        outgoing: Option<(usize, usize)>,
        incoming: Option<(usize, usize)>,
    ) {
        let [outgoing, incoming] =
            [outgoing, incoming].map(|way| way.filter(|&(_, piece)| !pieces[piece].is_empty()));
        let receiving = incoming
            .map(|(from, piece)| (piece, self.receive(from, mem::take(&mut pieces[piece]))));
        let sending = outgoing.map(|(to, piece)| (piece, self.lend(to, &mut pieces[piece])));
        if let Some((piece, receiving)) = receiving {
            pieces[piece] = self.received(receiving).await;
        }
        if let Some((piece, sending)) = sending {
            pieces[piece] = self.returned(sending).await;
        }
    }

    /// Sends all of `span`, and waits until it is back.
    pub(super) async fn send_all(&mut self, to: usize, span: &mut Span) {
        self.shift(std::slice::from_mut(span), Some((to, 0)), None).await;
    }

    /// Fills `span` with a message.
    pub(super) async fn receive_all(&mut self, from: usize, span: &mut Span) {
        self.shift(std::slice::from_mut(span), None, Some((from, 0))).await;
    }
}
