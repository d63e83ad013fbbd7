//! Waiting for several requests.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use pinwire_engine::Spin;

use super::{Request, State};
use crate::{Group, Result};

/// How long [`wait_any`] polls before it sleeps.
const POLL_FOR: Duration = Duration::from_millis(1);
/// While [`wait_all`] waits for one request, it looks at the others after these times, doubling.
const FIRST_LOOK: Duration = Duration::from_millis(10);
const LAST_LOOK: Duration = Duration::from_secs(1);

/// Waits until one of the requests has ended, removes it, and returns its former index and its
/// result. Returns `None` if there are no requests.
pub fn wait_any<T>(requests: &mut Vec<Request<T>>) -> Option<(usize, Result<T>)> {
    let mut started = None;
    let mut waker = None;
    let mut is_reported = false;
    let index = loop {
        let has_ended = |request: &mut Request<T>| request.test_or_wake(waker.as_ref());
        if let Some(index) = requests.iter_mut().position(has_ended) {
            break index;
        }
        let first = requests.first()?;
        let Some(group) = first.group() else { continue };
        let policy = group.driver().policy();
        let waited = started.get_or_insert_with(Instant::now).elapsed();
        if !is_reported && waited >= policy.stall_after {
            is_reported = true;
            let (count, first) = (requests.len(), first.describe());
            group.report_wait(format_args!("any of {count} requests, the first for {first}"));
        }
        match policy.spin {
            Spin::Always => {}
            _ if waited < POLL_FOR => thread::yield_now(),
            _ if waker.is_none() => waker = Some(Waker::from(Arc::new(Unpark(thread::current())))),
            _ if is_reported => thread::park(),
            _ => thread::park_timeout(policy.stall_after.saturating_sub(waited)),
        }
    };
    Some((index, requests.remove(index).wait()))
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Waits for a `Vec`, an array or a tuple of requests, and returns their results in the same shape.
///
/// It returns the first failure that it meets, and drops the other requests: their sends are still
/// delivered, and their messages go back to be received again.
pub fn wait_all<R: Requests>(requests: R) -> Result<R::Output> {
    requests.wait_all()
}

/// What [`wait_all`] takes: a `Vec` or array of requests, or a tuple of up to eight.
pub trait Requests: sealed::Sealed {
    /// Their results.
    type Output;

    #[doc(hidden)]
    fn wait_all(self) -> Result<Self::Output>;
}

mod sealed {
    pub(crate) trait Sealed {}
}

/// A request of any type.
trait Pending {
    /// Says whether it has ended within `time`, or at once. It takes only a failure, so that a drop
    /// can still put a message back.
    fn settle(&mut self, time: Option<Duration>) -> Result<bool>;
    /// Absent if it is sure to have ended.
    fn group(&self) -> Option<&Group>;
    fn describe(&self) -> String;
    fn report(&self);
}

impl<T> Pending for Request<T> {
    fn settle(&mut self, time: Option<Duration>) -> Result<bool> {
        if !time.map(|time| self.wait_timeout(time)).unwrap_or_else(|| self.test()) {
            return Ok(false);
        }
        let has_failed = match &mut self.0 {
            State::Collective(running) => running.settle(),
            _ => self.has_failed(),
        };
        if has_failed { self.finish().map(|_| true) } else { Ok(true) }
    }

    fn group(&self) -> Option<&Group> {
        match &self.0 {
            State::Flying(flight, _) => Some(flight.group()),
            State::Collective(running) => Some(running.group()),
            _ => None,
        }
    }

    fn describe(&self) -> String {
        match &self.0 {
            State::Flying(flight, _) => flight.awaited(),
            State::Collective(running) => running.awaited(),
            _ => String::new(),
        }
    }

    fn report(&self) {
        match &self.0 {
            State::Flying(flight, _) => flight.report_stall(),
            _ => self.group().into_iter().for_each(|group| group.report_wait(self.describe())),
        }
    }
}

/// Waits for each in turn, but notices a later one's failure, for which the earlier may be waiting.
fn settle_all(mut requests: &mut [&mut dyn Pending]) -> Result<()> {
    while let [first, rest @ ..] = requests {
        let (mut time, mut waited) = (FIRST_LOOK, Duration::ZERO);
        while !first.settle(Some(time))? {
            rest.iter_mut().try_for_each(|request| request.settle(None).map(drop))?;
            let stall =
                first.group().map_or(Duration::MAX, |group| group.driver().policy().stall_after);
            if (waited..waited + time).contains(&stall) {
                first.report();
            }
            // A longer wait would make a report of its own.
            (time, waited) = ((2 * time).min(LAST_LOOK).min(stall / 2), waited + time);
        }
        requests = rest;
    }
    Ok(())
}

impl<T> sealed::Sealed for Vec<Request<T>> {}

impl<T> Requests for Vec<Request<T>> {
    type Output = Vec<T>;

    fn wait_all(mut self) -> Result<Vec<T>> {
        settle_all(&mut self.iter_mut().map(|request| request as _).collect::<Vec<_>>())?;
        // Values can still fail, so nothing is kept until they have all been decoded.
        let mut values = Vec::new();
        for (index, request) in self.iter_mut().enumerate() {
            values.extend(request.decode()?.map(|decoded| (index, decoded)));
        }
        let mut values = values.into_iter().peekable();
        let finish = |(index, request): (usize, &mut Request<T>)| {
            request.finish_with(values.next_if(|(at, _)| *at == index).map(|(_, decoded)| decoded))
        };
        self.iter_mut().enumerate().map(finish).collect()
    }
}

impl<T, const N: usize> sealed::Sealed for [Request<T>; N] {}

impl<T, const N: usize> Requests for [Request<T>; N] {
    type Output = [T; N];

    fn wait_all(self) -> Result<[T; N]> {
        Vec::from(self).wait_all()?.try_into().map_err(|_| super::spent())
    }
}

macro_rules! tuples {
    ($(($($T:ident $index:tt),+))+) => {$(
        impl<$($T),+> sealed::Sealed for ($(Request<$T>,)+) {}

        impl<$($T),+> Requests for ($(Request<$T>,)+) {
            type Output = ($($T,)+);

            fn wait_all(mut self) -> Result<Self::Output> {
                settle_all(&mut [$(&mut self.$index),+])?;
                let decoded = ($(self.$index.decode()?,)+);
                Ok(($(self.$index.finish_with(decoded.$index)?,)+))
            }
        }
    )+};
}

tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Builder, Group};

    #[test]
    fn head_to_head_sends_end_in_a_spinning_wait_any() {
        const LEN: usize = 4 << 20;
        let rank = |world: Group| {
            let (other, long) = (1 - world.rank(), Duration::from_secs(30));
            let send = world.to(other).timeout(long).start_send(vec![7u8; LEN]);
            wait_any(&mut vec![send]).unwrap().1.unwrap();
            world.from(other).timeout(long).recv_vec::<u8>().unwrap().1.len
        };
        assert_eq!(Builder::new().wait_spins(true).local(2, rank).unwrap(), [LEN; 2]);
    }
}
