//! The sends and receives that algorithms are made of.

use std::alloc::{Layout, handle_alloc_error};
use std::mem;

use pinwire_engine::{
    Address, Config, Engine, Fault, Op, ReceiveId, Received, SendId, SendMode, Target,
};
use pinwire_memory::{Payload, Plain, Pool, Span, TypeInfo, copy_bytes};
use pinwire_runtime::Step;

use super::call::{Call, Comm};
use super::failure::Failure;

/// The type of all data whose length both ends know. The agreement round has checked the real one.
pub(super) const BYTES: &TypeInfo = &u8::INFO.constant;

#[must_use]
pub(super) struct Sending {
    /// After a failure nothing is sent, and the payload waits here.
    id: Result<SendId, Payload>,
    to: usize,
    len: usize,
}

#[must_use]
pub(super) struct Receiving {
    id: Result<ReceiveId, Span>,
    from: usize,
    len: usize,
}

impl<C: Comm> Call<'_, C> {
    pub(super) fn send(&mut self, to: usize, payload: Payload) -> Sending {
        self.start_send(to, BYTES, payload, false)
    }

    /// Sends a span that [`Call::returned`] gives back.
    pub(super) fn lend(&mut self, to: usize, span: &mut Span) -> Sending {
        self.send(to, Payload::Owned(mem::take(span)))
    }

    /// Hands a span over. [`Call::returned`] gives it back only if it had to be copied.
    pub(super) fn give(&mut self, to: usize, span: Span) -> Sending {
        self.start_send(to, BYTES, Payload::Owned(span), true)
    }

    /// Sends to [`Call::receive_any_length`].
    pub(super) fn send_any_length(&mut self, to: usize, payload: Payload) -> Sending {
        self.start_send(to, self.signature.element, payload, false)
    }

    /// Receives a message that fills `span`.
    pub(super) fn receive(&mut self, from: usize, span: Span) -> Receiving {
        self.start_receive(from, Target::Given(BYTES), span.len(), span)
    }

    /// Receives a gift of `len` bytes. No other receive from that rank may be open, since this one
    /// may have to be made again.
    pub(super) fn take(&mut self, from: usize, len: usize) -> Receiving {
        self.start_receive(from, Target::Pool(BYTES), len, Span::default())
    }

    pub(super) fn receive_any_length(&mut self, from: usize) -> Receiving {
        self.start_receive(from, Target::Heap(self.signature.element), 0, Span::default())
    }

    /// Returns the payload, unless a peer that is past its time may still read it.
    pub(super) async fn sent(&mut self, sending: Sending) -> Option<Payload> {
        let id = match sending.id {
            Ok(id) => id,
            Err(unsent) => return Some(unsent),
        };
        self.settle(Op::Send(id), sending.to).await.then_some(())?;
        let (payload, result) = self.comm.with(|engine| engine.finish_send(id))?;
        result.unwrap_or_else(|fault| self.fail(Failure::Fault(fault)));
        Some(payload)
    }

    /// The span that was sent, or after a failure another of its length.
    pub(super) async fn returned(&mut self, sending: Sending) -> Span {
        let len = sending.len;
        match self.sent(sending).await {
            Some(Payload::Owned(span)) => span,
            _ => self.scratch(len),
        }
    }

    /// The span with the message, or after a failure some span of its length.
    pub(super) async fn received(&mut self, receiving: Receiving) -> Span {
        let (from, len) = (receiving.from, receiving.len);
        let (mut span, mut result) = self.outcome(receiving).await;
        // The engine would not allocate for a gift that has to be copied. Its length is agreed, so
        // the receive limit is not meant for it.
        if len > 0 && matches!(result, Err(Fault::OverLimit(..) | Fault::OutOfMemory(_))) {
            let receiving = self.receive(from, self.scratch(len));
            (span, result) = self.outcome(receiving).await;
        }
        result.map(drop).unwrap_or_else(|fault| self.fail(Failure::Fault(fault)));
        if len > 0 && span.len() != len {
            self.fail(Failure::Fault(Fault::Cancelled));
            span = self.scratch(len);
        }
        span
    }

    /// Sends borrowed bytes without waiting: at once if they fit a frame, or else as a copy.
    #[inline(always)]
    pub(super) fn post(&mut self, to: usize, bytes: &[u8]) {
        let address = self.address(to, BYTES);
        if !self.has_failed() && !self.comm.send_now(&address, bytes) {
            self.post_copy(to, bytes);
        }
    }

    #[inline(never)]
    fn post_copy(&mut self, to: usize, bytes: &[u8]) {
        let sending = self.send(to, Payload::Owned(bytes.to_vec().into()));
        self.posted.push(sending);
    }

    /// Receives into borrowed bytes, and says whether the message had just their length.
    #[inline]
    pub(super) async fn collect(&mut self, from: usize, into: &mut [u8]) -> bool {
        self.collect_at_most(from, into).await == Some(into.len())
    }

    /// Receives into the start of borrowed bytes, and returns the length of a message that fits.
    #[inline]
    pub(super) async fn collect_at_most(&mut self, from: usize, into: &mut [u8]) -> Option<usize> {
        if self.has_failed() {
            return None;
        }
        match self.collect_now(from, into) {
            len @ Some(_) => len,
            None => Box::pin(self.collect_by_request(from, into)).await,
        }
    }

    /// Returns the length of a message that comes promptly. A fault is left for a request to meet again.
    #[inline(always)]
    pub(super) fn collect_now(&mut self, from: usize, into: &mut [u8]) -> Option<usize> {
        match self.comm.receive_now(&self.state.filter(from, self.number), into) {
            None => self.collect_soon(from, into),
            len => len,
        }
    }

    #[inline(never)]
    fn collect_soon(&mut self, from: usize, into: &mut [u8]) -> Option<usize> {
        let filter = &self.state.filter(from, self.number);
        let mut step = |engine: &mut Engine<_>| match engine.try_receive(filter, BYTES, into) {
            Ok(None) => Step::Pending(false),
            result => Step::Ready(result.ok().flatten().map(|arrived| arrived.envelope.len)),
        };
        // A task does not poll, since that could run other tasks inside this one.
        self.comm.spin(&mut step).or_else(|| {
            self.comm.with(|engine| {
                match engine.has_whole_message_for(filter).then(|| step(engine))? {
                    Step::Ready(len) => Some(len),
                    Step::Pending(_) => None,
                }
            })
        })?
    }

    async fn collect_by_request(&mut self, from: usize, into: &mut [u8]) -> Option<usize> {
        let mut room = into.len();
        loop {
            let receiving = self.receive(from, self.scratch(room));
            match self.outcome(receiving).await {
                (_, Err(Fault::TooShort(arrived, ..)))
                    if arrived.envelope.len <= self.state.tuning.longest_round() =>
                {
                    room = arrived.envelope.len;
                }
                (_, Err(fault)) => self.fail(Failure::Fault(fault)),
                (span, Ok(len)) => {
                    copy_bytes(into.get_mut(..len)?, &span[..len]);
                    return Some(len);
                }
            }
            if self.has_failed() {
                return None;
            }
        }
    }

    /// A task pauses within a long copy, so that it holds up no other on the thread that polls it.
    pub(super) async fn copy(&mut self, to: &mut [u8], from: &[u8]) {
        for start in (0..from.len()).step_by(Config::TURN) {
            if start > 0 {
                self.pause().await;
            }
            let turn = start..from.len().min(start + Config::TURN);
            copy_bytes(&mut to[turn.clone()], &from[turn]);
        }
    }

    /// Memory that is aligned for the call's elements, with whatever it last held. Like a `Vec`, it
    /// ends the process if even the heap has none.
    pub(super) fn scratch(&self, len: usize) -> Span {
        let align = self.signature.element.align;
        let pooled = (align <= Pool::MAX_ALIGN).then(|| Pool::global().alloc(len).ok()).flatten();
        pooled.map_or_else(|| Span::on_heap(len, align), Ok).unwrap_or_else(|_| {
            handle_alloc_error(Layout::array::<u8>(len).unwrap_or(Layout::new::<u8>()))
        })
    }

    pub(super) fn scratch_copy(&self, bytes: &[u8]) -> Span {
        let mut copy = self.scratch(bytes.len());
        copy_bytes(&mut copy, bytes);
        copy
    }

    /// An operator would find no elements in a span that is not aligned for them.
    pub(super) fn aligned(&self, span: Span) -> Span {
        let is_aligned = span.as_ptr().addr().is_multiple_of(self.signature.element.align);
        if is_aligned { span } else { self.scratch_copy(&span) }
    }

    #[inline]
    pub(super) fn address(&self, to: usize, element: &'static TypeInfo) -> Address {
        self.state.address(to, self.number, element)
    }

    fn start_send(
        &mut self,
        to: usize,
        element: &'static TypeInfo,
        payload: Payload,
        gift: bool,
    ) -> Sending {
        let len = payload.len();
        if self.has_failed() {
            return Sending { id: Err(payload), to, len };
        }
        // A slice that is exposed cannot be had back from a rank that is stopped, so a call that must end
        // in time keeps it in reach.
        let withdrawable = payload.is_loan() && self.comm.has_deadline();
        let (address, mode) =
            (self.address(to, element), SendMode { gift, withdrawable, synchronous: false });
        let id = self.comm.with(|engine| engine.start_send(address, payload, mode));
        self.open.push_back(Op::Send(id));
        Sending { id: Ok(id), to, len }
    }

    fn start_receive(&mut self, from: usize, target: Target, len: usize, span: Span) -> Receiving {
        if self.has_failed() {
            return Receiving { id: Err(span), from, len };
        }
        let filter = self.state.filter(from, self.number);
        let id = self.comm.with(|engine| engine.start_receive(filter, target, span));
        self.open.push_back(Op::Receive(id));
        Receiving { id: Ok(id), from, len }
    }

    /// The span, and the message's length.
    async fn outcome(&mut self, receiving: Receiving) -> (Span, Result<usize, Fault>) {
        let id = match receiving.id {
            Ok(id) => id,
            Err(span) => return (span, Err(Fault::Cancelled)),
        };
        let has_ended = self.settle(Op::Receive(id), receiving.from).await;
        match has_ended.then(|| self.comm.with(|engine| engine.finish_receive(id))).flatten() {
            Some(Received { span, result, .. }) => {
                (span, result.map(|arrived| arrived.envelope.len).map_err(|fault| *fault))
            }
            None => (Span::default(), Err(Fault::Cancelled)),
        }
    }
}
