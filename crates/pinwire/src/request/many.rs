//! Waiting for several requests.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use pinwire_engine::Spin;

use super::{Flight, Request, State};
use crate::Result;

/// How long [`wait_any`] polls before it sleeps.
const POLL_FOR: Duration = Duration::from_millis(1);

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
        let (group, first): (_, &dyn Fn() -> String) = match &requests.first()?.0 {
            State::Flying(flight, _) => (flight.group(), &|| flight.awaited()),
            State::Collective(running) => (running.group(), &|| running.awaited()),
            _ => continue,
        };
        let policy = group.driver().policy();
        let waited = started.get_or_insert_with(Instant::now).elapsed();
        if !is_reported && waited >= policy.stall_after {
            is_reported = true;
            let (count, first) = (requests.len(), first());
            group.report_wait(format_args!("any of {count} requests, the first for {first}"));
        }
        match policy.spin {
            Spin::Always if waited < POLL_FOR => {}
            Spin::Always => {
                requests.iter_mut().filter_map(Request::flight).for_each(Flight::mark_stuck);
            }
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
    pub trait Sealed {}
}

impl<T> Request<T> {
    /// Waits for the end, but takes only a failure, so that a drop can still put a message back.
    fn settle(&mut self) -> Result<()> {
        let has_failed = match &mut self.0 {
            State::Collective(running) => running.settle(),
            _ => self.flight().map(Flight::settle).unwrap_or_else(|| self.has_failed()),
        };
        if has_failed { self.finish().map(drop) } else { Ok(()) }
    }
}

impl<T> sealed::Sealed for Vec<Request<T>> {}

impl<T> Requests for Vec<Request<T>> {
    type Output = Vec<T>;

    fn wait_all(mut self) -> Result<Vec<T>> {
        self.iter_mut().try_for_each(Request::settle)?;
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
                $(self.$index.settle()?;)+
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
