//! Leaks the buffers of requests on a queue pair that could be neither flushed nor destroyed.

use std::mem;

use pinwire_memory::{Payload, Pool, Span};

/// Leaks the span's memory and leaves a copy in its place, or nothing if there is no room for one.
pub(crate) fn span(span: &mut Span) {
    let copy = Span::on_heap(span.len(), Pool::MAX_ALIGN).map(|mut copy| {
        copy.copy_from_slice(span);
        copy
    });
    mem::forget(mem::replace(span, copy.unwrap_or_default()));
}

/// As [`span`]. Shared bytes stay where they are, and can never be written again.
pub(crate) fn payload(payload: &mut Payload) {
    match payload {
        Payload::Owned(owned) => span(owned),
        Payload::Shared(view) => mem::forget(view.clone()),
        // A slice is never registered, so the device was given a copy.
        Payload::Lent(_) => {}
    }
}
