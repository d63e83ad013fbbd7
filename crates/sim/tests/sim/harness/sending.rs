//! A rank's sends, and what their ends must mean.

use std::ops::Range;

use pinwire_engine::transport::Urgency;
use pinwire_engine::{Cancellation, Engine, Fault, Op, SendId, SendMode};
use pinwire_memory::{Payload, View};

use super::ledger::{Ledger, Letter, LetterId};
use super::rank::Rank;
use super::tap::Tap;

#[derive(Debug)]
pub(super) struct Sending {
    pub(super) id: SendId,
    pub(super) letter: LetterId,
    pub(super) mode: SendMode,
    pub(super) is_stuck: bool,
    bytes: Range<*const u8>,
    cancellation: Option<Cancellation>,
    has_ended: bool,
}

impl Sending {
    pub(super) fn audit(&mut self, engine: &Engine<Tap>, ledger: &mut Ledger) {
        let has_ended = engine.has_ended(Op::Send(self.id));
        assert!(has_ended || !self.has_ended, "a send that had ended goes on: {self:?}");
        if has_ended && !self.has_ended {
            ledger.hold_back(self.letter);
        }
        self.has_ended = has_ended;
    }
}

impl Rank {
    pub(super) fn start_send(
        &mut self,
        letter: LetterId,
        (payload, tail): (Payload, Vec<View>),
        mode: SendMode,
        ledger: &Ledger,
    ) {
        let (to, bytes) = (ledger.entries[letter].letter.to, payload.as_ptr_range());
        let id = self.engine.start_gathered_send(to, (payload, tail), mode);
        let (is_stuck, cancellation, has_ended) = Default::default();
        self.sends.push(Sending { id, letter, mode, is_stuck, bytes, cancellation, has_ended });
    }

    /// Sends at once or not at all: by the short cut at this urgency, or else by `try_send`.
    pub(super) fn send_at_once(
        &mut self,
        letter: Letter,
        urgency: Option<Urgency>,
        ledger: &mut Ledger,
    ) {
        let id = ledger.write(self.config.me, letter);
        let result = match urgency {
            Some(urgency) => Ok(self.engine.send_now(&letter.to, &ledger.bytes(id), urgency)),
            None => self.engine.try_send(&letter.to, &ledger.bytes(id)),
        };
        self.catch_up(ledger);
        if matches!(result, Ok(true)) {
            ledger.entries[id].is_promised = true;
        } else {
            result.err().into_iter().for_each(|fault| self.judge_failure(id, &fault, ledger));
            assert!(!ledger.entries[id].has_left, "a send that was refused has left");
            ledger.entries[id].is_cancelled = true;
            ledger.hold_back(id);
        }
    }

    pub(super) fn mark_stuck(&mut self, index: usize) {
        self.sends[index].is_stuck = true;
        self.engine.mark_stuck(self.sends[index].id);
    }

    pub(super) fn cancel_send(&mut self, index: usize, ledger: &mut Ledger) {
        let send = &mut self.sends[index];
        let cancellation = self.engine.cancel(Op::Send(send.id));
        if cancellation == Cancellation::Done {
            assert!(!send.has_ended && self.engine.has_ended(Op::Send(send.id)));
            ledger.entries[send.letter].is_cancelled = true;
            ledger.hold_back(send.letter);
        }
        assert!(
            cancellation != Cancellation::Asked || !send.mode.withdrawable || send.mode.synchronous
        );
        if cancellation != Cancellation::TooLate {
            send.cancellation = Some(cancellation);
        }
    }

    /// Says whether it was done.
    pub(super) fn abandon_send(&mut self, index: usize, ledger: &mut Ledger) -> bool {
        if !self.engine.abandon(Op::Send(self.sends[index].id)) {
            return false;
        }
        let send = self.sends.remove(index);
        let entry = &mut ledger.entries[send.letter];
        // Without its result, there is no knowing whether a send failed or was cancelled.
        entry.is_promised = send.cancellation.is_none() && (entry.has_left || !send.has_ended);
        true
    }

    /// Says whether the send had ended.
    pub(super) fn finish_send(&mut self, index: usize, ledger: &mut Ledger) -> bool {
        let Some((payload, result)) = self.engine.finish_send(self.sends[index].id) else {
            return false;
        };
        let send = self.sends.remove(index);
        let was_given = send.mode.gift && result.is_ok() && payload.is_empty();
        let is_same =
            payload.as_ptr_range() == send.bytes && ledger.bytes(send.letter).starts_with(&payload);
        assert!(was_given || is_same, "{send:?} did not give its buffer back");
        let entry = &mut ledger.entries[send.letter];
        match result {
            Ok(()) => {
                assert!(entry.has_left && !entry.is_cancelled, "{entry:?} was reported as sent");
                assert!(entry.was_matched || !send.mode.synchronous, "{entry:?} had no match");
                entry.is_promised = true;
            }
            Err(Fault::Cancelled) => {
                assert!(send.cancellation.is_some(), "nobody cancelled {send:?}");
                entry.is_cancelled = true;
            }
            Err(fault) => self.judge_failure(send.letter, &fault, ledger),
        }
        true
    }

    fn judge_failure(&self, letter: LetterId, fault: &Fault, ledger: &Ledger) {
        let to = ledger.entries[letter].letter.to.peer;
        let has_cause = match fault {
            Fault::Closed => self.model.is_leaving && !ledger.entries[letter].has_left,
            Fault::Gone(peer, _) => *peer == to && ledger.is_excused(self.config.me, to),
            _ => false,
        };
        assert!(has_cause, "letter {letter} failed for no reason: {fault:?}");
    }
}
