//! Requests for access to a window.

use std::convert::identity;

use pinwire_engine::remote::{Atomic, Site, Verb};
use pinwire_engine::{Op, Patience, Step};
use pinwire_memory::Payload;

use super::{Finish, FinishSend, Flight, Request, State};
use crate::{Group, Result};

impl Group {
    /// Makes an access, waits for it, and returns an atomic's old value. `data` is a loan, or empty.
    ///
    /// One that ends promptly does so in one hold of the lock, so the helper thread never finds it
    /// unfinished and sleeps on. Only a slow one becomes a request.
    pub(crate) fn access(&self, site: Site, verb: Verb, data: Payload) -> Result<u64> {
        let (mut data, mut started, mut patience) = (Some(data), None, Patience::new(None));
        let ended = self.driver().wait_briefly(&mut patience, |engine| {
            let start = || engine.start_access(site, verb, data.take().unwrap_or_default());
            let id = *started.get_or_insert_with(start);
            let moved = engine.has_ended(Op::Access(id)) || engine.poll_until(Some(Op::Access(id)));
            engine.finish_access(id).map_or(Step::Pending(moved), |(_, old)| Step::Ready(old))
        });
        match ended {
            Some(old) => old.map_err(|fault| self.explain(fault)),
            None => self.await_access(started.map(Op::Access), patience),
        }
    }

    #[cold]
    fn await_access(&self, op: Option<Op>, patience: Patience) -> Result<u64> {
        let flying = |op| State::Flying(Flight::new(self, op, None, false), Finish::Word(identity));
        Request(op.map_or(State::Spent, flying)).wait_with(patience)
    }
}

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
