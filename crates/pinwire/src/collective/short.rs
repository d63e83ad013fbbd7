//! The agreement round of a blocking call whose messages fit one cache line.
//!
//! Such a round is over in about the time that a [`Call`](super::call::Call) takes to set up. So its
//! steps are taken here for as long as each goes through at once, and a `Call` takes any that remain.

use pinwire_engine::Filter;
use pinwire_engine::transport::Urgency;
use pinwire_runtime::{Patience, Step};

use super::agreement::{DIGEST, DISAGREED, Resumption, merge};
use super::layout::Move;
use super::live::SPIN_AT_MOST;
use super::signature::Signature;
use super::transfer::BYTES;
use crate::{Group, Result};

/// What shares a line with a frame's header.
const MESSAGE: usize = 24;

#[derive(Clone, Copy)]
#[repr(align(16))]
struct Message([u8; MESSAGE]);

impl Group {
    /// Whether [`Group::run_short`] may carry a commutative reduction of `len` bytes.
    #[inline(always)]
    pub(super) fn is_short(&self, signature: &Signature, len: usize) -> bool {
        len + DIGEST <= MESSAGE
            && signature.is_commutative()
            && self.collectives().timeout().is_none()
            && self.collectives().revocation.get().is_none()
            && !self.is_inherited()
    }

    #[inline(always)]
    pub(super) fn run_short(
        &self,
        signature: &Signature,
        payload: &mut [u8],
        fold: &mut (impl FnMut(&mut [u8], &[u8]) + Send),
    ) -> Result<()> {
        let (state, len) = (self.collectives(), payload.len());
        let number = state.next_number();
        let (mut ours, mut theirs) = (Message([0; MESSAGE]), Message([0; MESSAGE]));
        let (mut ours, mut theirs) = (&mut ours.0[..len + DIGEST], &mut theirs.0[..len + DIGEST]);
        ours[..len].copy_from_slice(payload);
        ours[len..].copy_from_slice(&signature.digest().max(1).to_le_bytes());

        let moves = &state.layout(true).moves;
        let mut made = 0;
        for &step in moves {
            match step {
                Move::Post(to)
                    if self
                        .driver()
                        .send_now(&state.address(to, number, BYTES), ours, Urgency::Now)
                        .is_some() => {}
                Move::Append(from) | Move::Prepend(from) | Move::Adopt(from)
                    if self.collect_soon(from, number, theirs) =>
                {
                    ours =
                        step.apply(ours, &mut theirs, |left, right| merge(len, left, right, fold));
                }
                _ => break,
            }
            made += 1;
        }
        if made < moves.len() || ours[len..] == DISAGREED {
            return self.resume(signature, number, Resumption { made, ours }, payload, fold);
        }
        payload.copy_from_slice(&ours[..len]);
        state.count_completion();
        Ok(())
    }

    /// Says whether a message came. One that is shorter than `into` counts as all zeroes.
    #[inline(always)]
    fn collect_soon(&self, from: usize, number: u64, into: &mut [u8]) -> bool {
        let filter = self.collectives().filter(from, number);
        let len = match self.driver().receive_now(&filter, BYTES, into) {
            Some(arrived) => Some(arrived.envelope.len),
            None => self.await_short(&filter, into),
        };
        if len.is_some_and(|len| len != into.len()) {
            into.fill(0);
        }
        len.is_some()
    }

    /// A fault is left for the `Call` to meet again.
    #[inline(never)]
    fn await_short(&self, filter: &Filter, into: &mut [u8]) -> Option<usize> {
        self.driver().wait_briefly(&mut Patience::new(Some(SPIN_AT_MOST)), |engine| match engine
            .try_receive(filter, BYTES, into)
        {
            Ok(None) => Step::Pending(false),
            result => Step::Ready(result.ok().flatten().map(|arrived| arrived.envelope.len)),
        })?
    }
}
