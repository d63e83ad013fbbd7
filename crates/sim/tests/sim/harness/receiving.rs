//! A rank's receives, each made of the engine and of the model alike.

use pinwire_engine::{Arrived, Cancellation, Fault, Filter, Op, ReceiveId, Target};
use pinwire_memory::{Span, TypeInfo};

use super::ledger::Ledger;
use super::model::{Outcome, Turn};
use super::rank::Rank;

/// What a receive's buffer holds at first.
pub(super) const BLANK: u8 = 0x5A;

#[derive(Debug)]
pub(super) struct Receiving {
    pub(super) id: ReceiveId,
    pub(super) turn: Turn,
    target: Target,
    given: (*const u8, usize),
}

impl Receiving {
    pub(super) fn takes_bytes(&self) -> bool {
        !matches!(self.target, Target::Probe | Target::Claim)
    }
}

impl Rank {
    pub(super) fn start_receive(
        &mut self,
        filter: Filter,
        target: Target,
        span: Span,
        ledger: &mut Ledger,
    ) {
        let given = (span.as_ptr(), span.len());
        let id = self.engine.start_receive(filter, target, span);
        self.catch_up(ledger);
        let turn = self.model.post(filter, target, given.1);
        self.receives.push(Receiving { id, turn, target, given });
    }

    pub(super) fn receive_claimed(&mut self, index: usize, target: Target, span: Span) {
        let ((claim, message), given) = (self.claims[index], (span.as_ptr(), span.len()));
        let (id, still_stands) = self.engine.receive_claimed(claim, target, span);
        let (turn, is_taken) = self.model.receive_claimed(message, target, given.1);
        assert_eq!(still_stands, !is_taken, "the model disagrees about a claim");
        if is_taken {
            self.claims.remove(index);
        }
        self.receives.push(Receiving { id, turn, target, given });
    }

    pub(super) fn release(&mut self, index: usize) {
        let (claim, message) = self.claims.remove(index);
        self.engine.release(claim);
        self.model.offer(message);
    }

    pub(super) fn discard(&mut self, index: usize, ledger: &mut Ledger) {
        let (claim, message) = self.claims.remove(index);
        self.engine.discard(claim);
        let entry = &mut ledger.entries[self.model.messages[message].letter];
        (entry.was_matched, entry.was_discarded) = (true, true);
    }

    pub(super) fn cancel_receive(&mut self, index: usize) {
        let Receiving { id, turn, .. } = self.receives[index];
        let expected =
            if self.model.cancel(turn) { Cancellation::Done } else { Cancellation::TooLate };
        assert_eq!(self.engine.cancel(Op::Receive(id)), expected);
    }

    /// As a receive does whose time is up and whose bytes have stopped coming.
    pub(super) fn give_up_receive(&mut self, index: usize) {
        let Receiving { id, turn, .. } = self.receives[index];
        if self.engine.give_up_receive(id) {
            assert!(!self.model.is_posted(turn) && self.model.outcome(turn).is_none());
            self.model.abandon(turn);
        }
    }

    /// Says whether the engine let go.
    pub(super) fn abandon_receive(&mut self, index: usize) -> bool {
        let has_let_go = self.engine.abandon(Op::Receive(self.receives[index].id));
        if has_let_go {
            self.model.abandon(self.receives.remove(index).turn);
        }
        has_let_go
    }

    /// Says whether the receive had ended.
    pub(super) fn finish_receive(&mut self, index: usize, ledger: &mut Ledger) -> bool {
        let Some(received) = self.engine.finish_receive(self.receives[index].id) else {
            return false;
        };
        let Receiving { turn, target, given, .. } = self.receives.remove(index);
        let outcome = self.model.outcome(turn).expect("the audit saw both end");
        self.compare(&received.result.map_err(|fault| *fault), outcome);
        let span = received.span;
        if matches!(target, Target::Given(_)) {
            assert_eq!((span.as_ptr(), span.len()), given, "a receive gave another buffer back");
        }
        match (outcome, target) {
            (Outcome::Message(message), Target::Claim) => {
                self.claims.push((received.claim.expect("a claim"), message));
            }
            (Outcome::Message(message), Target::Given(_)) => {
                self.take_bytes(message, &span, ledger)
            }
            (Outcome::Message(message), Target::Heap(_) | Target::Pool(_)) => {
                ledger.receive(self.model.messages[message].letter, &span);
            }
            _ => assert!(received.claim.is_none()),
        }
        true
    }

    /// Receives with no request: by the short cut alone, or by `try_receive`.
    pub(super) fn receive_at_once(
        &mut self,
        filter: Filter,
        element: &'static TypeInfo,
        room: usize,
        is_direct: bool,
        ledger: &mut Ledger,
    ) {
        let mut into = vec![BLANK; room];
        let result = match is_direct {
            true => self.engine.receive_now(&filter, element, &mut into, false).map(Ok),
            false => self.engine.try_receive(&filter, element, &mut into).transpose(),
        };
        self.catch_up(ledger);
        let fate = self.model.first_for(filter).map(|first| self.model.messages[first].fate);
        match result {
            None if is_direct => {}
            None | Some(Err(Fault::OverBudget(..))) => {
                let is_right = fate.is_none() && result.is_none() || fate == Some(None);
                assert!(is_right, "{result:?}, though the first message has {fate:?}");
            }
            Some(result) => {
                let turn = self.model.post(filter, Target::Given(element), room);
                let outcome = self.model.outcome(turn).expect("the model has nothing to report");
                self.compare(&result, outcome);
                if let Outcome::Message(message) = outcome {
                    self.take_bytes(message, &into, ledger);
                }
            }
        }
    }

    fn take_bytes(&self, message: Turn, buffer: &[u8], ledger: &mut Ledger) {
        let message = &self.model.messages[message];
        let (bytes, rest) = buffer.split_at(message.envelope.len);
        ledger.receive(message.letter, bytes);
        assert!(rest.iter().all(|&byte| byte == BLANK), "a receive wrote past its message");
    }

    fn compare(&self, result: &Result<Arrived, Fault>, expected: Outcome) {
        let agrees = match (result, expected) {
            (Ok(arrived), Outcome::Message(message))
            | (Err(Fault::WrongType(arrived, ..)), Outcome::WrongType(message))
            | (Err(Fault::TooShort(arrived, ..)), Outcome::TooShort(message))
            | (Err(Fault::OverLimit(arrived, ..)), Outcome::OverLimit(message)) => {
                let message = &self.model.messages[message];
                (arrived.source, arrived.envelope) == (message.source, message.envelope)
            }
            (Err(Fault::Gone(peer, _)), Outcome::Gone(expected)) => *peer == expected,
            (Err(Fault::Withdrawn(_)), Outcome::Withdrawn)
            | (Err(Fault::AllGone), Outcome::AllGone)
            | (Err(Fault::Cancelled), Outcome::Cancelled)
            | (Err(Fault::Closed), Outcome::Closed) => true,
            _ => false,
        };
        assert!(agrees, "a receive ended with {result:?}, but the model has {expected:?}");
        if let Err(Fault::WrongType(_, sent, _)) = result {
            assert!(["u8", "u32"].contains(&&*sent.name), "the sender's type is {sent:?}");
        }
    }
}
