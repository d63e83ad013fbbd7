//! Ends requests early: by cancelling before the match, or by abandoning at any time.

use std::mem;

use pinwire_memory::{Payload, Span};

use crate::engine::Core;
use crate::message::{Holder, Home, Stage};
use crate::receive::ReceiveStage;
use crate::send::SendStage;
use crate::transport::{StreamId, Transport};
use crate::wire::Control;
use crate::{Engine, Fault, Op, PeerId, ReceiveId, Received, SendId, Target};

/// What came of [`Engine::cancel`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cancellation {
    /// The request has ended with [`Fault::Cancelled`].
    Done,
    /// The receiver may be reading the payload. The send ends when it answers, either way.
    Asked,
    /// The request goes on, or has ended, as if nothing had been asked.
    TooLate,
}

impl<T: Transport> Engine<T> {
    /// Cancels a receive that has no message, or a send whose bytes have not begun to leave.
    pub fn cancel(&mut self, op: Op) -> Cancellation {
        let outcome = match op {
            Op::Send(id) => self.core.cancel_send(id),
            Op::Access(_) => Cancellation::TooLate,
            Op::Receive(id) => match self.core.receives[id.0].stage {
                ReceiveStage::Posted(_) => {
                    self.core.end_receive(id, Err(Fault::Cancelled), None);
                    Cancellation::Done
                }
                _ => Cancellation::TooLate,
            },
        };
        self.pump();
        outcome
    }

    /// Whether `op` still waits for the answer after [`Cancellation::Asked`].
    pub fn is_withdrawing(&self, op: Op) -> bool {
        matches!(op, Op::Send(id) if matches!(self.core.sends[id.0].stage, SendStage::Withdrawing))
    }

    /// Lets a send go on with nobody to finish it, and spends its id. A loan is copied first; if
    /// there is no memory for that, nothing changes and this returns `false`.
    pub fn abandon_send(&mut self, id: SendId) -> bool {
        let core = &mut self.core;
        let send = &mut core.sends[id.0];
        if let SendStage::Ended(result) = &send.stage {
            let failure = result.clone().err().filter(|fault| !fault.is_deliberate());
            core.undelivered = core.undelivered.take().or(failure);
            core.sends.remove(id.0);
            return true;
        }
        if send.payload.is_loan() {
            let Ok(copy) = Span::copy_of(&send.payload) else { return false };
            send.payload = Payload::Owned(copy);
        }
        send.is_abandoned = true;
        core.stuck_sends -= usize::from(mem::take(&mut send.is_stuck));
        let waker = send.waker.take();
        core.wake(waker);
        true
    }

    /// Ends a receive and spends its id. Any message that it had goes back, in arrival order.
    ///
    /// While a loan is with the transport, or there is no memory to copy one, nothing changes and
    /// this returns `false`: poll, and try again.
    pub fn abandon_receive(&mut self, id: ReceiveId) -> bool {
        let receive = &mut self.core.receives[id.0];
        let has_bytes = !matches!(receive.target, Target::Probe | Target::Claim);
        match receive.stage {
            ReceiveStage::Matched(message) => {
                let held = &mut self.core.messages[message.0];
                if held.home == Home::Receive {
                    let is_away = matches!(held.stage, Stage::Reading);
                    if receive.is_loan
                        && (is_away || !own(&mut held.span, held.arrived.envelope.len))
                    {
                        return false;
                    }
                    held.home = Home::Inherited;
                }
                self.core.end_receive(id, Err(Fault::Cancelled), Some(message));
            }
            ReceiveStage::Ended(Ok(arrived), _) if has_bytes => {
                if receive.is_loan && !own(&mut receive.span, arrived.envelope.len) {
                    return false;
                }
                let span = mem::take(&mut receive.span);
                let message = self.restore(arrived, span);
                self.core.set_stage(id, ReceiveStage::Ended(Ok(arrived), Some(message)));
            }
            ReceiveStage::Ended(Err(ref fault), _)
                if receive.is_hopeless && receive.filter.source.is_none() =>
            {
                let (context, fault) = (receive.filter.context, (**fault).clone());
                self.core.report_again(context, fault);
            }
            ReceiveStage::Ended(..) => {}
            ReceiveStage::Loose | ReceiveStage::Posted(_) => {
                self.core.end_receive(id, Err(Fault::Cancelled), None);
            }
        }
        if let Some(Received { claim: Some(message), .. }) = self.finish_receive(id) {
            self.release(message);
        }
        true
    }
}

/// Replaces a loan with a copy of its first `len` bytes. Says whether there was memory for that.
fn own(span: &mut Span, len: usize) -> bool {
    Span::copy_of(&span[..len]).map(|copy| *span = copy).is_ok()
}

impl Core {
    fn cancel_send(&mut self, id: SendId) -> Cancellation {
        let send = &mut self.sends[id.0];
        let to = send.to.peer;
        let peer = self.peers.entry(to);
        match send.stage {
            SendStage::Queued => {
                if let Some(index) = peer.backlog.iter().position(|&queued| queued == id) {
                    peer.backlog.remove(index);
                }
                self.list_output(to);
            }
            SendStage::Announced { stream, is_exposed: false } => {
                peer.announced.remove(&stream);
                self.tell(to, Control::Withdraw(stream));
            }
            SendStage::Announced { stream, is_exposed: true } => {
                send.stage = SendStage::Withdrawing;
                self.tell(to, Control::Withdraw(stream));
                return Cancellation::Asked;
            }
            SendStage::Withdrawing => return Cancellation::Asked,
            SendStage::Streaming { .. } | SendStage::Ended(_) => return Cancellation::TooLate,
        }
        self.end_send(id, Err(Fault::Cancelled));
        Cancellation::Done
    }

    /// Forgets a message that its sender took back. A receive that had it waits again, in its place.
    pub(crate) fn take_withdrawal(&mut self, source: PeerId, stream: StreamId) {
        let Some(&id) = self.peers.entry(source).incoming.get(&stream) else { return };
        let message = &self.messages[id.0];
        let holder = message.holder;
        if message.offer.is_some_and(|offer| offer.key.is_some()) {
            if !matches!(message.stage, Stage::Offered | Stage::ToFetch) {
                return;
            }
            self.tell(source, Control::Withdrawn(stream));
        }
        match holder {
            Holder::Queue | Holder::Nobody => self.remove_message(id),
            Holder::Receive(receive) if !self.receives[receive.0].is_for_claim => {
                self.part(id, receive);
                self.post(receive, self.receives[receive.0].filter);
            }
            Holder::Receive(_) | Holder::Claim => {
                self.conclude(id, Stage::Lost(Fault::Withdrawn(source)));
            }
        }
    }
}
