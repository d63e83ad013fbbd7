//! The round that opens every collective.
//!
//! Who talks to whom depends on the group alone, so ranks whose calls differ still meet. A message
//! is a payload followed by a digest of the sender's call, or by a mark that says that calls differ.
//! Every rank hears from all, so either all go on or none does.

use pinwire_memory::Span;

use super::call::{Call, Comm};
use super::failure::Failure;
use super::layout::Move;
use crate::{Error, ErrorKind};

pub(super) const DIGEST: usize = size_of::<u64>();
pub(super) const DISAGREED: [u8; DIGEST] = [0; DIGEST];
/// Two ranks' testimonies, which is the message of the round after a disagreement.
pub(super) const EVIDENCE: usize = 2 * Testimony::SIZE;

/// Combines a later run of ranks' bytes into an earlier run's.
pub(super) type Fold<'a> = dyn FnMut(&mut [u8], &[u8]) + Send + 'a;

/// Room for a short round's two messages, which keeps it off the heap.
#[repr(align(16))]
struct Short([[u8; 64]; 2]);

/// A round that has begun.
pub(super) struct Resumption<'a> {
    /// How many of its moves were made.
    pub(super) made: usize,
    pub(super) ours: &'a [u8],
}

/// Combines two messages with `len` bytes of payload into the left one.
#[inline(always)]
pub(super) fn merge(
    len: usize,
    left: &mut [u8],
    right: &[u8],
    fold: &mut (impl FnMut(&mut [u8], &[u8]) + ?Sized),
) {
    let ((left, verdict), (right, other)) = (left.split_at_mut(len), right.split_at(len));
    if verdict[..DIGEST] != other[..DIGEST] || other[..DIGEST] == DISAGREED {
        verdict[..DIGEST].copy_from_slice(&DISAGREED);
    } else if len > 0 {
        fold(left, right);
    }
}

impl<C: Comm> Call<'_, C> {
    /// Runs the round with no payload.
    #[inline]
    pub(super) async fn agree(&mut self) {
        self.carry(&mut [], &mut |_, _| ()).await;
    }

    /// Runs the round, and combines every rank's `payload` on the way.
    #[inline]
    pub(super) async fn carry(&mut self, payload: &mut [u8], fold: &mut Fold<'_>) {
        self.carry_by(&self.state.layout(true).moves, None, payload, fold).await;
    }

    /// Runs the round for a payload of `total` bytes, of which each rank knows its own part at most.
    pub(super) async fn pool(&mut self, total: usize, at: usize, part: &[u8]) -> Vec<u8> {
        let mut whole = vec![0; total];
        whole[at..][..part.len()].copy_from_slice(part);
        let overlay = |ours: &mut [u8], theirs: &[u8]| {
            ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours |= theirs);
        };
        self.carry(&mut whole, &mut { overlay }).await;
        whole
    }

    /// As [`Call::carry`]. Any other moves than the group's own may only follow an agreement.
    #[inline]
    pub(super) async fn carry_by(
        &mut self,
        moves: &[Move],
        begun: Option<Resumption<'_>>,
        payload: &mut [u8],
        fold: &mut Fold<'_>,
    ) {
        let (len, mut short) = (payload.len(), Short([[0; 64]; 2]));
        let mut long: [Span; 2];
        let is_short =
            len + DIGEST <= short.0[0].len() && self.signature.element.align <= align_of::<Short>();
        let [ours, theirs] = if is_short {
            short.0.each_mut().map(|message| &mut message[..len + DIGEST])
        } else {
            long = [self.scratch(len + DIGEST), self.scratch(len + DIGEST)];
            long.each_mut().map(|message| &mut message[..])
        };
        match &begun {
            Some(begun) => ours.copy_from_slice(begun.ours),
            None => {
                ours[..len].copy_from_slice(payload);
                ours[len..].copy_from_slice(&self.digest());
            }
        }
        let moves = &moves[begun.map_or(0, |begun| begun.made)..];
        let result =
            self.round(moves, ours, theirs, |left, right| merge(len, left, right, fold)).await;
        if self.has_failed() {
        } else if result[len..] == DISAGREED {
            Box::pin(self.find_disagreement()).await;
        } else {
            payload.copy_from_slice(&result[..len]);
        }
    }

    /// Never the mark of disagreement.
    #[inline]
    fn digest(&self) -> [u8; DIGEST] {
        (self.signature.digest() ^ u64::from(self.refusal.is_some())).max(1).to_le_bytes()
    }

    /// Returns the buffer that holds the result. A message of another length counts as all zeroes.
    #[inline]
    async fn round<'b>(
        &mut self,
        moves: &[Move],
        mut ours: &'b mut [u8],
        mut theirs: &'b mut [u8],
        mut merge: impl FnMut(&mut [u8], &[u8]),
    ) -> &'b [u8] {
        for &step in moves {
            let (Move::Post(other)
            | Move::Append(other)
            | Move::Prepend(other)
            | Move::Adopt(other)) = step;
            if matches!(step, Move::Post(_)) {
                self.post(other, ours);
                continue;
            }
            if !self.collect(other, theirs).await {
                theirs.fill(0);
            }
            ours = step.apply(ours, &mut theirs, &mut merge);
        }
        ours
    }

    /// Runs a second round, which finds rank 0's call and the first that differs from it.
    async fn find_disagreement(&mut self) {
        let (me, digest) = (self.rank(), self.digest());
        let text = match self.refusal {
            Some(error) => format!("{}, and failed ({error})", self.signature),
            None => self.signature.to_string(),
        };
        let own = Testimony { rank: me, digest, text };
        let (mut ours, mut theirs) = ([own.to_bytes(), own.to_bytes()].concat(), vec![0; EVIDENCE]);
        let merge = |left: &mut [u8], right: &[u8]| {
            let mut all = [Testimony::pair(left), Testimony::pair(right)].concat();
            all.sort_by_key(|testimony| testimony.rank);
            let dissent = all.iter().find(|other| other.digest != all[0].digest).unwrap_or(&all[0]);
            left.copy_from_slice(&[all[0].to_bytes(), dissent.to_bytes()].concat());
        };
        let moves = &self.state.layout(true).moves;
        let [first, dissent] =
            Testimony::pair(self.round(moves, &mut ours, &mut theirs, merge).await);
        let text = format_args!(
            "ranks disagree: rank {} called {}, but rank {} called {}. Every rank of a group must \
             make the same collective calls in the same order",
            first.rank, first.text, dissent.rank, dissent.text
        );
        let other = if digest == first.digest { dissent.rank } else { first.rank };
        self.fail(Failure::Disagreement(Error::new(ErrorKind::Disagreement, text).about(other)));
    }
}

/// One rank's call in words.
#[derive(Clone)]
struct Testimony {
    rank: usize,
    digest: [u8; DIGEST],
    text: String,
}

impl Testimony {
    const SIZE: usize = 512;

    fn to_bytes(&self) -> Vec<u8> {
        let rank = (self.rank as u64).to_le_bytes();
        let mut bytes = [&rank, &self.digest, self.text.as_bytes()].concat();
        bytes.resize(Self::SIZE, 0);
        bytes
    }

    fn pair(evidence: &[u8]) -> [Self; 2] {
        [&evidence[..Self::SIZE], &evidence[Self::SIZE..]].map(|bytes| {
            let word = |at: usize| std::array::from_fn(|index| bytes[at + index]);
            let text = String::from_utf8_lossy(&bytes[16..]).replace(char::is_control, "");
            Self { rank: u64::from_le_bytes(word(0)) as usize, digest: word(8), text }
        })
    }
}
