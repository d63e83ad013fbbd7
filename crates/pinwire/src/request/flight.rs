//! A request that the engine holds: waiting for it, timing it out, and letting it go.

use std::task::Waker;
use std::time::{Duration, Instant};

use pinwire_engine::{Alarm, Cancellation, Engine, Fault, Op, Patience, Received, Step};
use pinwire_memory::Payload;

use crate::explain::Errand;
use crate::startup::Fabric;
use crate::{Error, ErrorKind, Group};

pub(super) enum Outcome {
    Sent(Payload, Result<(), Fault>),
    Received(Received),
}

pub(super) struct Flight {
    group: Group,
    /// Absent once the engine has let go.
    op: Option<Op>,
    /// Taken from the engine by the wait that ends in `finish`, which saves taking the lock again.
    outcome: Option<Outcome>,
    errand: Errand,
    deadline: Option<Instant>,
    alarm: Option<Alarm>,
    is_timed_out: bool,
    /// A send whose payload nobody wants back can be left to finish alone when its time is up.
    may_abandon: bool,
}

impl Flight {
    #[inline]
    pub(super) fn new(
        group: &Group,
        op: Op,
        errand: Errand,
        timeout: Option<Duration>,
        may_abandon: bool,
    ) -> Self {
        Self {
            group: group.clone(),
            op: Some(op),
            outcome: None,
            errand,
            deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            alarm: None,
            is_timed_out: false,
            may_abandon,
        }
    }

    #[inline]
    pub(super) fn group(&self) -> &Group {
        &self.group
    }

    #[inline]
    pub(super) fn patience(&self) -> Patience {
        Patience::new(self.time_left())
    }

    /// Waits for the end, and takes the outcome from the engine.
    #[inline]
    pub(super) fn land(&mut self, mut patience: Patience) {
        while let Some(op) = self.op {
            self.outcome = self.wait(op, &mut patience, |engine| collect(engine, op));
            if self.outcome.is_some() {
                self.op = None;
            } else {
                self.expire();
                patience.lift_timeout();
            }
        }
    }

    /// Waits for the end, leaves the outcome with the engine, and says whether it is a failure.
    pub(super) fn settle(&mut self) -> bool {
        while let Some(op) = self.op {
            match self.wait(op, &mut self.patience(), |engine| Some(engine.fault(op).is_some())) {
                Some(has_failed) => return has_failed,
                None => self.expire(),
            }
        }
        false
    }

    pub(super) fn wait_at_most(&mut self, timeout: Duration) -> bool {
        let Some(op) = self.op else { return true };
        let until_deadline = self.time_left().filter(|&left| left < timeout);
        let mut patience = Patience::new(Some(until_deadline.unwrap_or(timeout)));
        self.wait(op, &mut patience, |_| Some(())).is_some()
            || until_deadline.is_some_and(|waited| {
                self.expire();
                self.wait_at_most(timeout - waited)
            })
    }

    pub(super) fn test(&mut self) -> bool {
        self.look(None)
    }

    /// Says whether it has ended. If not, `waker` is woken when it may have.
    pub(super) fn test_or_wake(&mut self, waker: &Waker) -> bool {
        let has_ended = self.look(Some(waker.clone()));
        self.clear_alarm();
        if !has_ended && let Some(deadline) = self.deadline {
            self.alarm = Some(self.group.driver().set_alarm(deadline, waker.clone()));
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

    /// The outcome, once, if it has ended.
    #[inline]
    pub(super) fn outcome(&mut self) -> Option<Outcome> {
        if let Some(op) = self.op {
            self.outcome = self.group.driver().with(|engine| collect(engine, op));
            self.op = self.op.filter(|_| self.outcome.is_none());
        }
        self.outcome.take()
    }

    pub(super) fn explain(&self, fault: Fault) -> Error {
        self.blame_timeout(self.group.explain(fault))
    }

    /// The engine knows a timeout only as a cancellation.
    #[cold]
    pub(super) fn blame_timeout(&self, error: Error) -> Error {
        match self.is_timed_out && error.kind() == ErrorKind::Cancelled {
            true => self.group.timed_out(&self.errand).with_buffer_of(error),
            false => error,
        }
    }

    #[inline]
    fn wait<R>(
        &self,
        op: Op,
        patience: &mut Patience,
        mut at_end: impl FnMut(&mut Engine<Fabric>) -> Option<R>,
    ) -> Option<R> {
        let step = |engine: &mut Engine<Fabric>, is_long| {
            if let (Op::Send(id), true) = (op, is_long) {
                engine.mark_stuck(id);
            }
            let moved = engine.has_ended(op) || engine.poll_until(Some(op));
            if engine.has_ended(op) { Step::Ready(at_end(engine)) } else { Step::Pending(moved) }
        };
        self.group.driver().wait(patience, &|| self.report(op), step).flatten()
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
                if let Op::Send(id) = op {
                    engine.mark_stuck(id);
                }
            }
            engine.has_ended(op)
        });
        if has_ended || !is_late {
            return has_ended;
        }
        self.expire();
        self.look(waker)
    }

    /// Acts on the deadline, once.
    #[cold]
    fn expire(&mut self) {
        let Some(op) = self.op else { return };
        self.deadline = None;
        let is_abandoned = self.group.driver().with(|engine| {
            let is_open = !engine.has_ended(op);
            self.is_timed_out = engine.cancel(op) != Cancellation::TooLate;
            matches!(op, Op::Send(id)
                if is_open && !self.is_timed_out && self.may_abandon && engine.abandon_send(id))
        });
        if is_abandoned {
            (self.op, self.outcome) = (None, Some(Outcome::Sent(Payload::default(), Ok(()))));
        }
    }

    #[inline]
    fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    #[inline]
    fn clear_alarm(&mut self) {
        if let Some(alarm) = self.alarm.take() {
            self.group.driver().clear_alarm(alarm);
        }
    }

    #[cold]
    pub(super) fn report_any_of(&self, count: usize) {
        let first = self.group.awaited(&self.errand);
        self.group.report_wait(format_args!("any of {count} requests, the first for {first}"));
    }

    #[cold]
    fn report(&self, op: Op) {
        let obstacle = match op {
            Op::Send(id) => Some(self.group.driver().with(|engine| engine.obstacle(id))),
            Op::Receive(_) => None,
        };
        self.group.report_stall(&self.errand, obstacle);
    }

    /// Returns only when the engine holds no loan for the request.
    fn abandon(&self, op: Op) {
        let step = |engine: &mut Engine<Fabric>, _| {
            let is_abandoned = match op {
                Op::Send(id) => engine.abandon_send(id),
                Op::Receive(id) => engine.abandon_receive(id),
            };
            if is_abandoned { Step::Ready(()) } else { Step::Pending(engine.poll()) }
        };
        self.group.driver().wait(&mut Patience::new(None), &|| self.report(op), step);
    }
}

#[inline]
fn collect(engine: &mut Engine<Fabric>, op: Op) -> Option<Outcome> {
    match op {
        Op::Send(id) => {
            engine.finish_send(id).map(|(payload, result)| Outcome::Sent(payload, result))
        }
        Op::Receive(id) => engine.finish_receive(id).map(Outcome::Received),
    }
}

impl Drop for Flight {
    #[inline]
    fn drop(&mut self) {
        self.clear_alarm();
        if let Some(op) = self.op {
            self.abandon(op);
        }
    }
}
