//! Operations in flight.

mod access;
mod decode;
mod finish;
mod flight;
mod many;

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{fmt, mem};

use pinwire_engine::transport::Urgency;
use pinwire_engine::{Address, Engine, Filter, Op, Patience, ReceiveId, SendMode, Target};
use pinwire_memory::{Payload, Span};

use self::decode::{Decode, Decoded};
pub(crate) use self::finish::*;
use self::flight::Flight;
pub use self::many::{Requests, wait_all, wait_any};
use crate::collective::Running;
use crate::{Error, ErrorKind, Group, Result};

/// An operation in flight, which yields a `T`. Wait for it, or `.await` it on any runtime.
///
/// Dropping a request is safe at any time. A dropped send is still delivered, and a dropped receive
/// puts its message back, so a request that loses a `select!` loses nothing. If the operation fails,
/// [`Error::take_buffer`] gives its buffer back.
#[must_use = "a dropped receive is cancelled, and a dropped send hides its errors"]
pub struct Request<T>(State<T>);

enum State<T> {
    /// It left at once. The group is kept if the frame may be waiting for company.
    Sent(Payload, FinishSend<T>, Option<Group>),
    /// An atomic that ended at once.
    Fetched(u64, fn(u64) -> T),
    Flying(Flight, Finish<T>),
    Collective(Box<Running<T>>),
    Failed(Error),
    Spent,
}

enum Finish<T> {
    Value(Decode<T>),
    Send(FinishSend<T>),
    Receive(FinishReceive<T>),
    Copy(FinishSend<T>),
    Word(fn(u64) -> T),
}

/// Where and how a message is to go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sending {
    pub(crate) to: Address,
    pub(crate) mode: SendMode,
    pub(crate) timeout: Option<Duration>,
}

impl<T> Request<T> {
    /// Waits for the operation to end.
    #[inline]
    pub fn wait(mut self) -> Result<T> {
        match &mut self.0 {
            State::Flying(flight, _) => flight.land(flight.patience()),
            State::Collective(running) => drop(running.settle()),
            _ => {}
        }
        self.finish()
    }

    /// Moves things along once, and says whether [`wait`](Self::wait) would now return at once.
    pub fn test(&mut self) -> bool {
        self.test_or_wake(None)
    }

    /// Waits at most this long, and says whether [`wait`](Self::wait) would now return at once. The
    /// operation goes on either way.
    #[must_use]
    pub fn wait_timeout(&mut self, timeout: Duration) -> bool {
        match &mut self.0 {
            State::Collective(running) => running.wait_at_most(timeout),
            _ => self.flight().is_none_or(|flight| flight.wait_at_most(timeout)),
        }
    }

    /// Cancels a receive that has not matched, or a send whose data has not begun to leave. Returns
    /// `false` if it is too late, as it always is for a window, and the operation goes on.
    ///
    /// After `true`, [`wait`](Self::wait) fails with [`ErrorKind::Cancelled`] and the buffer. To
    /// cancel the send of a large [`Buf`](crate::Buf) takes an answer from the receiver's process,
    /// though not from its program.
    pub fn cancel(&mut self) -> bool {
        self.flight().is_some_and(Flight::cancel)
    }

    pub(crate) fn failed(error: Error) -> Self {
        Self(State::Failed(error))
    }

    pub(crate) fn running(running: Running<T>) -> Self {
        Self(State::Collective(Box::new(running)))
    }

    #[inline]
    pub(crate) fn send(
        group: &Group,
        sending: &Sending,
        payload: Payload,
        finish: FinishSend<T>,
    ) -> Self {
        let Sending { to, mode, timeout } = *sending;
        let may_go_direct = !mode.synchronous && !mode.gift;
        let urgency = if finish.keeps_buffer { Urgency::Soon } else { Urgency::Now };
        let started = group.driver().with(|engine| {
            match may_go_direct && engine.send_direct(&to, &payload, urgency) {
                true => Err((payload, engine.has_output())),
                false => Ok(engine.start_send(to, payload, mode)),
            }
        });
        Self(match started {
            Err((payload, is_held)) => State::Sent(payload, finish, is_held.then(|| group.clone())),
            Ok(id) => {
                let flight = Flight::new(group, Op::Send(id), timeout, !finish.keeps_buffer);
                State::Flying(flight, Finish::Send(finish))
            }
        })
    }

    #[inline]
    pub(crate) fn receive(
        group: &Group,
        filter: Filter,
        target: Target,
        span: Span,
        timeout: Option<Duration>,
        finish: FinishReceive<T>,
    ) -> Self {
        let id = group.driver().with(|engine| engine.start_receive(filter, target, span));
        Self::receiving(group, id, timeout, finish)
    }

    #[inline]
    pub(crate) fn receiving(
        group: &Group,
        id: ReceiveId,
        timeout: Option<Duration>,
        finish: FinishReceive<T>,
    ) -> Self {
        let flight = Flight::new(group, Op::Receive(id), timeout, false);
        Self(State::Flying(flight, Finish::Receive(finish)))
    }

    /// As [`Request::wait`], as the rest of a wait that has begun.
    pub(crate) fn wait_with(mut self, patience: Patience) -> Result<T> {
        if let State::Flying(flight, _) = &mut self.0 {
            flight.land(patience);
        }
        self.finish()
    }

    /// The operation must have failed.
    pub(crate) fn map_failure(mut self, change: fn(Error) -> Error) -> Self {
        Self::failed(self.finish().err().map_or_else(spent, change))
    }

    /// Cancels the operation if its time is up.
    pub(crate) fn heed_deadline(&mut self) {
        self.test();
    }

    pub(crate) fn has_failed(&self) -> bool {
        match &self.0 {
            State::Sent(..) | State::Fetched(..) | State::Collective(_) => false,
            State::Flying(flight, _) => flight.has_failed(),
            State::Failed(_) | State::Spent => true,
        }
    }

    /// Says whether it has ended. If not, `waker` is woken when it may have.
    fn test_or_wake(&mut self, waker: Option<&Waker>) -> bool {
        match (&mut self.0, waker) {
            (State::Collective(running), _) => running.test(waker),
            (_, Some(waker)) => self.flight().is_none_or(|flight| flight.test_or_wake(waker)),
            (_, None) => self.flight().is_none_or(Flight::test),
        }
    }

    /// The operation, if the engine has it. A send that has left is pushed out instead.
    fn flight(&mut self) -> Option<&mut Flight> {
        match &mut self.0 {
            State::Flying(flight, _) => return Some(flight),
            State::Sent(_, _, group) => flush(group.take()),
            State::Fetched(..) | State::Collective(_) | State::Failed(_) | State::Spent => {}
        }
        None
    }

    /// The operation must have ended.
    #[inline]
    fn finish(&mut self) -> Result<T> {
        match mem::replace(&mut self.0, State::Spent) {
            State::Sent(payload, finish, group) => {
                flush(group);
                (finish.convert)(payload, Ok(()))
            }
            State::Flying(mut flight, Finish::Value(decode)) => {
                Decoded::of(&mut flight, decode).map(Decoded::keep)
            }
            State::Flying(mut flight, Finish::Send(finish)) => {
                let (payload, result) = flight.sent().ok_or_else(spent)?;
                (finish.convert)(payload, result)
            }
            State::Flying(mut flight, Finish::Receive(finish)) => {
                let received = flight.received().ok_or_else(spent)?;
                finish(flight.group(), received).map_err(|error| flight.blame_timeout(error))
            }
            State::Flying(mut flight, Finish::Copy(finish)) => {
                let (data, result) = flight.accessed().ok_or_else(spent)?;
                (finish.convert)(data, result.map(drop))
            }
            State::Flying(mut flight, Finish::Word(convert)) => {
                flight.accessed().ok_or_else(spent)?.1.map(convert)
            }
            State::Fetched(old, convert) => Ok(convert(old)),
            State::Collective(running) => running.finish().unwrap_or_else(|| Err(spent())),
            State::Failed(error) => Err(error),
            State::Spent => Err(spent()),
        }
    }
}

#[inline]
fn flush(group: Option<Group>) {
    if let Some(group) = group {
        group.driver().with(Engine::flush);
    }
}

#[cold]
fn spent() -> Error {
    Error::new(ErrorKind::BadArgument, "the request has given its result already")
}

impl<T> Future for Request<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        match self.test_or_wake(Some(context.waker())) {
            true => Poll::Ready(self.finish()),
            false => Poll::Pending,
        }
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}
