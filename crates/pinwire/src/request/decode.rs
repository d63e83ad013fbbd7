//! Ends the receive of a serde value, which can fail after its message has left the engine.

use pinwire_engine::Arrived;
use pinwire_memory::Span;
use serde::de::DeserializeOwned;

use super::flight::Flight;
use super::{Finish, Request, State, spent};
use crate::{Group, Result, Status};

pub(super) type Decode<T> = fn(&mut Taken) -> Result<T>;

/// A message that goes back to be received again, unless it is let go.
pub(super) struct Taken {
    group: Group,
    arrived: Arrived,
    bytes: Option<Span>,
}

impl Taken {
    fn decode<T: DeserializeOwned>(&mut self) -> Result<(T, Status)> {
        let value =
            self.group.decode_message(&self.arrived, self.bytes.as_ref().ok_or_else(spent)?)?;
        Ok((value, self.group.status(&self.arrived, 1)))
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        let Some(bytes) = self.bytes.take() else { return };
        self.group.driver().with(|engine| {
            let message = engine.restore(self.arrived, bytes);
            engine.release(message);
        });
    }
}

/// A value whose message can still be put back, by dropping this.
pub(super) struct Decoded<T>(T, Taken);

impl<T> Decoded<T> {
    /// The receive must have ended.
    pub(super) fn of(flight: &mut Flight, decode: Decode<T>) -> Result<Self> {
        let received = flight.received().ok_or_else(spent)?;
        let arrived =
            received.result.map_err(|fault| flight.blame_timeout(flight.group().explain(fault)))?;
        let mut taken =
            Taken { group: flight.group().clone(), arrived, bytes: Some(received.span) };
        Ok(Self(decode(&mut taken)?, taken))
    }

    pub(super) fn keep(mut self) -> T {
        self.1.bytes = None;
        self.0
    }
}

impl Request<Span> {
    /// Leaves a message that does not decode to be received again.
    pub(crate) fn decoding<T: DeserializeOwned>(self) -> Request<(T, Status)> {
        self.ending_in(Taken::decode)
    }

    pub(crate) fn decoding_or_discarding<T: DeserializeOwned>(self) -> Request<(T, Status)> {
        self.ending_in(|taken| taken.decode().inspect_err(|_| taken.bytes = None))
    }

    fn ending_in<T>(self, decode: Decode<T>) -> Request<T> {
        Request(match self.0 {
            State::Flying(flight, _) => State::Flying(flight, Finish::Value(decode)),
            State::Failed(error) => State::Failed(error),
            _ => State::Spent,
        })
    }
}

impl<T> Request<T> {
    /// Decodes the message of a receive that has ended, if it is a value.
    pub(super) fn decode(&mut self) -> Result<Option<Decoded<T>>> {
        let State::Flying(flight, Finish::Value(decode)) = &mut self.0 else { return Ok(None) };
        Decoded::of(flight, *decode).map(Some)
    }

    /// Follows [`Request::decode`].
    pub(super) fn finish_with(&mut self, decoded: Option<Decoded<T>>) -> Result<T> {
        decoded.map_or_else(|| self.finish(), |decoded| Ok(decoded.keep()))
    }
}
