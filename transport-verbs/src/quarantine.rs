//! Leaks the buffers of requests on a queue pair that could be neither flushed nor destroyed.

use std::mem;

use pinwire_memory::{Payload, Pool, Span, abort};

use crate::device::Device;
use crate::regions::Regions;

/// Keeps a read from writing to memory that the program will use again.
pub(crate) fn destination(into: &mut Span, regions: &mut Regions<impl Device>) {
    if !into.is_loan() {
        span(into);
    } else if !into.place().is_some_and(|place| regions.revoke(place.region.id())) {
        abort("the RDMA device cannot be stopped from writing to a slice that the program lent it");
    }
}

/// Leaks the span's memory and leaves a copy in its place, or nothing if there is no room for one.
fn span(span: &mut Span) {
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
        // An access gives the device a copy of a slice.
        Payload::Lent(_) => {}
    }
}
