//! Turns what the engine gives back into a request's typed result.

use pinwire_engine::{Arrived, Received, Target};
use pinwire_memory::{Payload, Pool, Span};

use crate::buffer::sealed::Source;
use crate::{Buf, Buffer, BufferMut, Group, Plain, Result, Status};

pub(crate) struct FinishSend<T> {
    pub(super) convert: fn(Payload, Result<()>) -> Result<T>,
    /// Whether the result of a success holds the payload.
    pub(super) keeps_buffer: bool,
}

pub(crate) type FinishReceive<T> = fn(&Group, Received) -> Result<T>;

pub(crate) fn give_back<B: Buffer>() -> FinishSend<B> {
    let convert = |payload, result: Result<()>| match (B::from_payload(payload), result) {
        (buffer, Ok(())) => Ok(buffer),
        (buffer, Err(error)) => Err(error.holding(buffer)),
    };
    FinishSend { convert, keeps_buffer: true }
}

pub(crate) fn give_back_on_failure<T: Plain>() -> FinishSend<()> {
    let convert = |payload, result: Result<()>| {
        result.map_err(|error| error.holding(Buf::<T>::from_payload(payload)))
    };
    FinishSend { convert, keeps_buffer: false }
}

pub(crate) fn give_nothing() -> FinishSend<()> {
    FinishSend { convert: |_, result| result, keeps_buffer: false }
}

pub(crate) fn pool_target<T: Plain>() -> Target {
    const { assert!(align_of::<T>() <= Pool::MAX_ALIGN, "a Buf aligns to 4096 at most") };
    Target::Pool(T::INFO)
}

pub(crate) fn arrival(group: &Group, received: Received) -> Result<Arrived> {
    received.result.map_err(|fault| group.explain(fault))
}

pub(crate) fn probed(group: &Group, received: Received) -> Result<Status> {
    arrival(group, received).map(|arrived| group.probed(&arrived))
}

pub(crate) fn filled<B: BufferMut>(group: &Group, received: Received) -> Result<(B, Status)> {
    let buffer = B::from_span(received.span);
    match received.result {
        Ok(arrived) => Ok((buffer, group.status(&arrived, size_of::<B::Element>()))),
        Err(fault) => Err(group.explain(fault).holding(buffer)),
    }
}

pub(crate) fn allocated<B: BufferMut>(group: &Group, received: Received) -> Result<(B, Status)> {
    let (arrived, span) = exact(group, received)?;
    Ok((B::from_span(span), group.status(&arrived, size_of::<B::Element>())))
}

pub(crate) fn undecoded(group: &Group, received: Received) -> Result<Span> {
    exact(group, received).map(|(_, span)| span)
}

/// A receive that was put back to wait may have allocated for a longer message.
fn exact(group: &Group, Received { mut span, result, .. }: Received) -> Result<(Arrived, Span)> {
    let arrived = result.map_err(|fault| group.explain(fault))?;
    span.set_len(arrived.envelope.len);
    Ok((arrived, span))
}

impl Group {
    /// The status of a message whose type only its sender knows.
    pub(crate) fn probed(&self, arrived: &Arrived) -> Status {
        self.status(arrived, self.driver().with(|engine| engine.sent_type(arrived).size))
    }
}
