//! Requests for access to a window.

use std::convert::identity;

use pinwire_engine::Op;
use pinwire_engine::remote::{Atomic, Site, Verb};
use pinwire_memory::Payload;

use super::{Finish, FinishSend, Flight, Request, State};
use crate::Group;

impl<T> Request<T> {
    /// A get or a put.
    pub(crate) fn copy(
        group: &Group,
        site: Site,
        verb: Verb,
        data: Payload,
        finish: FinishSend<T>,
    ) -> Self {
        Self(State::Flying(start(group, site, verb, data), Finish::Copy(finish)))
    }

    /// A get or a put that the CPU has done.
    #[inline]
    pub(crate) fn copied(data: Payload, finish: FinishSend<T>) -> Self {
        Self(State::Sent(data, finish, None))
    }
}

impl Request<u64> {
    pub(crate) fn atomic(group: &Group, site: Site, atomic: Atomic) -> Self {
        let flight = start(group, site, Verb::Atomic(atomic), Payload::default());
        Self(State::Flying(flight, Finish::Word(identity)))
    }

    /// An atomic that the CPU has done.
    #[inline]
    pub(crate) fn fetched(old: u64) -> Self {
        Self(State::Fetched(old, identity))
    }
}

fn start(group: &Group, site: Site, verb: Verb, data: Payload) -> Flight {
    let id = group.driver().with(|engine| engine.start_access(site, verb, data));
    Flight::new(group, Op::Access(id), None, false)
}
