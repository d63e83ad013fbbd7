//! Checks a message against the receive that matched it, and gets its bytes there.

use std::mem;

use pinwire_memory::{Span, TypeInfo};

use crate::engine::Core;
use crate::message::{Holder, Home, Stage};
use crate::receive::ReceiveStage;
use crate::storage::{ALIGN, LARGEST_REUSED};
use crate::{Arrived, Fault, MessageId, ReceiveId, Target};

impl Core {
    /// Acts on a match. Says whether the receive took the message; if not, the receive has ended
    /// and the message is as it was.
    pub(crate) fn pair(&mut self, id: MessageId, receive: ReceiveId) -> bool {
        let message = &self.messages[id.0];
        let arrived = message.arrived;
        let target = self.receives[receive.0].target;
        let adopts = match target {
            Target::Probe => {
                self.end_receive(receive, Ok(arrived), None);
                return false;
            }
            Target::Claim => {
                self.take_from_queue(id, Holder::Claim);
                self.end_receive(receive, Ok(arrived), Some(id));
                return true;
            }
            Target::Given(_) => false,
            Target::Heap(element) => {
                message.home == Home::Storage
                    && message.len() > LARGEST_REUSED
                    && element.align == ALIGN
            }
            Target::Pool(element) => {
                message.home == Home::Gift
                    && message.span.as_ptr().addr().is_multiple_of(element.align)
            }
        } && matches!(message.stage, Stage::Whole);
        // A lost message fails its receive whatever that asked for.
        if !matches!(message.stage, Stage::Lost(_))
            && let Err(fault) = self.prepare(receive, &arrived, !adopts)
        {
            self.end_receive(receive, Err(fault), None);
            return false;
        }
        self.take_from_queue(id, Holder::Receive(receive));
        self.set_stage(receive, ReceiveStage::Matched(id));
        if adopts {
            let message = &mut self.messages[id.0];
            message.home = Home::Receive;
            message.span.set_len(arrived.envelope.len);
        }
        self.advance(id, receive);
        true
    }

    /// The short way for a message that arrives whole to a posted receive of its bytes. Says whether
    /// it was taken; if not, nothing has changed.
    pub(crate) fn deliver_at_once(&mut self, arrived: &Arrived, bytes: &[u8]) -> bool {
        let Some(id) = self.posted.first_for(arrived) else { return false };
        let takes_bytes = !matches!(self.receives[id.0].target, Target::Probe | Target::Claim);
        if !takes_bytes || self.prepare(id, arrived, true).is_err() {
            return false;
        }
        self.receives[id.0].span[..bytes.len()].copy_from_slice(bytes);
        self.end_receive(id, Ok(*arrived), None);
        true
    }

    /// Moves a matched message into its receive's span, and ends the receive if no more will come.
    pub(crate) fn advance(&mut self, id: MessageId, receive: ReceiveId) {
        let message = &mut self.messages[id.0];
        let is_movable = !matches!(message.stage, Stage::Reading | Stage::Lost(_));
        if message.home != Home::Receive && is_movable {
            let mut span = mem::take(&mut self.receives[receive.0].span);
            span[..message.filled].copy_from_slice(&message.span[..message.filled]);
            drop(self.vacate(id));
            let message = &mut self.messages[id.0];
            (message.span, message.home) = (span, Home::Receive);
        }
        let message = &self.messages[id.0];
        let result = match &message.stage {
            Stage::Offered => return self.ask_for(id),
            Stage::ToFetch | Stage::Reading | Stage::Streaming => return,
            Stage::Whole => Ok(message.arrived),
            Stage::Lost(fault) => Err(fault.clone()),
        };
        self.part(id, receive);
        self.end_receive(receive, result, None);
    }

    /// Removes a matched message, and leaves the receive with its own span.
    pub(crate) fn part(&mut self, id: MessageId, receive: ReceiveId) {
        if self.messages[id.0].home == Home::Receive {
            self.receives[receive.0].span = self.vacate(id);
        }
        self.remove_message(id);
    }

    fn take_from_queue(&mut self, id: MessageId, holder: Holder) {
        let message = &mut self.messages[id.0];
        message.holder = holder;
        if message.open_terms().is_some() {
            self.budget.unlist(id, message.len());
        }
        self.waiting.remove(id);
    }

    /// Checks type and length, and gives the receive a span if it needs one.
    fn prepare(&mut self, id: ReceiveId, arrived: &Arrived, allocate: bool) -> Result<(), Fault> {
        let len = arrived.envelope.len;
        let receive = &self.receives[id.0];
        let span = match receive.target {
            Target::Given(element) => return self.check_fit(arrived, element, receive.span.len()),
            Target::Heap(element) | Target::Pool(element) => {
                self.check_fit(arrived, element, usize::MAX)?;
                match receive.target {
                    // Taking the sender's own buffer allocates nothing, so no limit applies.
                    Target::Pool(_) if !allocate => return Ok(()),
                    _ if len > self.config.receive_limit => {
                        return Err(Fault::OverLimit(*arrived, self.config.receive_limit));
                    }
                    _ if !allocate => return Ok(()),
                    Target::Pool(_) => self.config.pool.alloc(len),
                    _ => Span::on_heap(len, element.align),
                }
            }
            Target::Probe | Target::Claim => return Ok(()),
        };
        self.receives[id.0].span = span.map_err(|_| Fault::OutOfMemory(len))?;
        Ok(())
    }

    pub(crate) fn check_fit(
        &self,
        arrived: &Arrived,
        element: &'static TypeInfo,
        room: usize,
    ) -> Result<(), Fault> {
        let envelope = &arrived.envelope;
        if envelope.fingerprint != element.fingerprint || !envelope.len.is_multiple_of(element.size)
        {
            Err(Fault::WrongType(*arrived, self.sent_type(arrived), element))
        } else if envelope.len > room {
            Err(Fault::TooShort(*arrived, element, room))
        } else {
            Ok(())
        }
    }
}
