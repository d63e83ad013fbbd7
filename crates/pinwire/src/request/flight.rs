//! A request that the engine holds: waiting for it, timing it out, and letting it go.

use std::task::Waker;
use std::time::{Duration, Instant};

use pinwire_engine::{Alarm, Cancellation, Engine, Errand, Fault, Op, Patience, Received, Step};
use pinwire_memory::Payload;

use crate::startup::Fabric;
use crate::{Error, ErrorKind, Group, Result};

/// A matched receive outlives its deadline, but waits again if the sender withdraws the message. So
/// the deadline comes back this often.
const OVERTIME: Duration = Duration::from_millis(100);

pub(super) struct Flight {
    group: Group,
    /// Absent once the engine has let go.
    op: Option<Op>,
    /// Boxed, since most requests have none and are moved often.
    timing: Option<Box<Timing>>,
}

struct Timing {
    /// Absent once it can have no more effect.
    deadline: Option<Instant>,
    alarm: Option<Alarm>,
    /// What to report in place of the cancellation that the deadline caused.
    error: Option<Error>,
    /// A send whose payload nobody wants back can be left to finish alone when its time is up.
    may_abandon: bool,
}

impl Flight {
    #[inline]
    pub(super) fn new(group: &Group, op: Op, timeout: Option<Duration>, may_abandon: bool) -> Self {
        let timing = timeout.map(|timeout| {
            let deadline = Instant::now().checked_add(timeout);
            Box::new(Timing { deadline, alarm: None, error: None, may_abandon })
        });
        Self { group: group.clone(), op: Some(op), timing }
    }

    #[inline]
    pub(super) fn group(&self) -> &Group {
        &self.group
    }

    #[inline]
    pub(super) fn patience(&self) -> Patience {
        Patience::new(self.time_left())
    }

    /// Waits for the end.
    #[inline]
    pub(super) fn land(&mut self, mut patience: Patience) {
        while self.op.is_some_and(|op| !self.wait(op, &mut patience)) {
            self.expire();
            patience.renew(self.time_left());
        }
    }

    pub(super) fn wait_at_most(&mut self, mut timeout: Duration) -> bool {
        while let Some(op) = self.op {
            let until_deadline = self.time_left().filter(|&left| left < timeout);
            if self.wait(op, &mut Patience::new(Some(until_deadline.unwrap_or(timeout)))) {
                break;
            }
            let Some(waited) = until_deadline else { return false };
            self.expire();
            timeout -= waited;
        }
        true
    }

    pub(super) fn test(&mut self) -> bool {
        self.look(None)
    }

    /// Says whether it has ended. If not, `waker` is woken when it may have.
    pub(super) fn test_or_wake(&mut self, waker: &Waker) -> bool {
        let has_ended = self.look(Some(waker.clone()));
        self.clear_alarm();
        if !has_ended && let Some(timing) = &mut self.timing {
            let set = |deadline| self.group.driver().set_alarm(deadline, waker.clone());
            timing.alarm = timing.deadline.map(set);
        }
        has_ended
    }

    pub(super) fn cancel(&mut self) -> bool {
        let Some(op) = self.op else { return false };
        let driver = self.group.driver();
        driver.with(|engine| engine.cancel(op));
        let step = |engine: &mut Engine<Fabric>, _| match engine.is_withdrawing(op) {
            true => Step::Pending(engine.poll()),
            false => Step::Ready(matches!(engine.fault(op), Some(Fault::Cancelled))),
        };
        driver.wait(&mut Patience::new(None), &|| self.report(op), step).unwrap_or(false)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.op.is_some_and(|op| self.group.driver().with(|engine| engine.fault(op).is_some()))
    }

    /// The outcome of a send that has ended, once.
    #[inline]
    pub(super) fn sent(&mut self) -> Option<(Payload, Result<()>)> {
        let Some(Op::Send(id)) = self.op else { return Some((Payload::default(), Ok(()))) };
        let (payload, result) = self.group.driver().with(|engine| engine.finish_send(id))?;
        self.op = None;
        Some((payload, result.map_err(|fault| self.blame_timeout(self.group.explain(fault)))))
    }

    /// The outcome of a receive that has ended, once.
    #[inline]
    pub(super) fn received(&mut self) -> Option<Received> {
        let Some(Op::Receive(id)) = self.op else { return None };
        self.group.driver().with(|engine| engine.finish_receive(id)).inspect(|_| self.op = None)
    }

    /// The outcome of an access that has ended, once.
    pub(super) fn accessed(&mut self) -> Option<(Payload, Result<u64>)> {
        let Some(Op::Access(id)) = self.op else { return None };
        let (data, old) = self.group.driver().with(|engine| engine.finish_access(id))?;
        self.op = None;
        Some((data, old.map_err(|fault| self.group.explain(fault))))
    }

    /// The engine knows a timeout only as a cancellation.
    #[cold]
    pub(super) fn blame_timeout(&mut self, error: Error) -> Error {
        match self.timing.as_mut().and_then(|timing| timing.error.take()) {
            Some(timeout) if error.kind() == ErrorKind::Cancelled => timeout.with_buffer_of(error),
            _ => error,
        }
    }

    /// Says whether it ended in time.
    #[inline(never)]
    fn wait(&self, op: Op, patience: &mut Patience) -> bool {
        let step = |engine: &mut Engine<Fabric>, is_long| {
            if let (Op::Send(id), true) = (op, is_long) {
                engine.mark_stuck(id);
            }
            let moved = engine.has_ended(op) || engine.poll_until(Some(op));
            if engine.has_ended(op) { Step::Ready(()) } else { Step::Pending(moved) }
        };
        self.group.driver().wait(patience, &|| self.report(op), step).is_some()
    }

    fn look(&mut self, mut waker: Option<Waker>) -> bool {
        let Some(op) = self.op else { return true };
        let is_late = self.time_left().is_some_and(|left| left.is_zero());
        let has_ended = self.group.driver().with(|engine| {
            if !engine.has_ended(op) {
                engine.poll_until(Some(op));
            }
            if !engine.has_ended(op)
                && !is_late
                && let Some(new) = waker.take()
            {
                // The old one is dropped outside the lock.
                waker = engine.set_waker(op, new);
            }
            // A program that asks again and again is as stuck as one that blocks.
            if let Op::Send(id) = op {
                engine.mark_stuck(id);
            }
            engine.has_ended(op)
        });
        if has_ended || !is_late {
            return has_ended;
        }
        self.expire();
        self.look(waker)
    }

    /// Acts on the deadline.
    #[cold]
    fn expire(&mut self) {
        let Some(op) = self.op else { return };
        let errand = self.errand(op);
        let may_abandon = self.timing.as_ref().is_some_and(|timing| timing.may_abandon);
        let (is_in_time, is_abandoned) = self.group.driver().with(|engine| {
            let is_open = !engine.has_ended(op);
            let is_in_time = engine.cancel(op) != Cancellation::TooLate;
            let is_abandoned = matches!(op, Op::Send(id)
                if is_open && !is_in_time && may_abandon && engine.abandon_send(id));
            (is_in_time, is_abandoned)
        });
        self.clear_alarm();
        let error = is_in_time.then(|| self.group.timed_out(&errand));
        let may_wait_again = !is_in_time && matches!(op, Op::Receive(_));
        let deadline = may_wait_again.then(|| Instant::now() + OVERTIME);
        self.timing = Some(Box::new(Timing { deadline, alarm: None, error, may_abandon }));
        self.op = self.op.filter(|_| !is_abandoned);
    }

    #[inline]
    fn time_left(&self) -> Option<Duration> {
        Some(self.timing.as_ref()?.deadline?.saturating_duration_since(Instant::now()))
    }

    #[inline]
    fn clear_alarm(&mut self) {
        if let Some(alarm) = self.timing.as_mut().and_then(|timing| timing.alarm.take()) {
            self.group.driver().clear_alarm(alarm);
        }
    }

    #[cold]
    pub(super) fn awaited(&self) -> String {
        self.op.map_or_else(String::new, |op| self.group.awaited(&self.errand(op)))
    }

    pub(super) fn report_stall(&self) {
        self.op.inspect(|&op| self.report(op));
    }

    #[cold]
    fn report(&self, op: Op) {
        let obstacle = match op {
            Op::Send(id) => Some(self.group.driver().with(|engine| engine.obstacle(id))),
            Op::Receive(_) | Op::Access(_) => None,
        };
        self.group.report_stall(&self.errand(op), obstacle);
    }

    fn errand(&self, op: Op) -> Errand {
        self.group.driver().with(|engine| engine.errand(op))
    }

    /// Returns only when the engine holds no loan for the request.
    #[inline(never)]
    fn abandon(&self, op: Op) {
        let step = |engine: &mut Engine<Fabric>, _| {
            let is_abandoned = match op {
                Op::Send(id) => engine.abandon_send(id),
                Op::Receive(id) => engine.abandon_receive(id),
                Op::Access(id) => engine.abandon_access(id),
            };
            if is_abandoned { Step::Ready(()) } else { Step::Pending(engine.poll()) }
        };
        self.group.driver().wait(&mut Patience::new(None), &|| self.report(op), step);
    }
}

impl Drop for Flight {
    #[inline]
    fn drop(&mut self) {
        if (self.op.is_some() || self.timing.is_some()) && !self.group.is_inherited() {
            self.clear_alarm();
            self.op.inspect(|&op| self.abandon(op));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::Plain;

    #[test]
    fn a_receive_times_out_if_its_message_is_withdrawn_after_the_deadline() {
        const LONG: Duration = Duration::from_secs(30);
        let is_late = Barrier::new(2);
        let rank = |world: Group| {
            world.barrier().unwrap();
            if world.rank() == 0 {
                let sending = world.to(1).synchronous().sending(u8::INFO).unwrap();
                // The lock keeps this rank from hearing of the match.
                world.driver().with(|engine| {
                    let id = engine.start_send(sending.to, Payload::default(), sending.mode);
                    is_late.wait();
                    assert_eq!(engine.cancel(Op::Send(id)), Cancellation::Done);
                });
            } else {
                let probed = world.from(0).timeout(LONG).probe();
                let mut receive = world.from(0).timeout(Duration::ZERO).start_recv_vec::<u8>();
                let has_ended = receive.test();
                is_late.wait();
                assert!(probed.is_ok() && !has_ended);
                assert!(receive.wait_timeout(LONG), "the receive forgot its deadline");
                assert_eq!(receive.wait().unwrap_err().kind(), ErrorKind::Timeout);
            }
            world.barrier().unwrap();
        };
        crate::local(2, rank).unwrap();
    }
}
