//! Accepts connections, and lets through those that prove that they belong to the job.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use pinwire_os::unshared::keep_from_children;
use socket2::Socket;

use super::proof::{Answer, Greeting, Knock};
use super::stream::send_small;
use super::{Id, Inbox, Key, Ready, Request, Verdict, Watch};
use crate::shortage::{Alarm, Shortage, placeholder};

/// How long a visitor has to prove itself. A member that was too slow calls again.
const PATIENCE: Duration = Duration::from_secs(10);
/// How many visitors may wait, beyond the members that are expected.
const SPARE_ROOM: usize = 64;
/// How many connections one listener yields before those that wait are served.
const BATCH: usize = 16;
/// How long a visitor keeps its descriptor when there is none for the next.
const HASTE: Duration = Duration::from_secs(1);
/// How long to leave the listeners alone when no connection can be accepted.
const REST: Duration = Duration::from_millis(50);

pub(crate) struct Door {
    id: Id,
    key: Key,
    listeners: Vec<Socket>,
    /// Oldest first.
    visitors: VecDeque<Visitor>,
    room: usize,
    resting_until: Option<Instant>,
    /// Given up for a moment when there is no other descriptor, to tell a caller so.
    spare: Option<OwnedFd>,
    alarm: Alarm,
    /// Since when every caller has been turned away for want of a descriptor.
    full_since: Option<Instant>,
    /// How many callers spoke the protocol but had another key.
    pub(crate) wrong_keys: usize,
}

struct Visitor {
    socket: Socket,
    greeting: Greeting,
    inbox: Inbox,
    deadline: Instant,
}

/// A member of the job that waits for a verdict.
pub(crate) struct Caller {
    pub(crate) request: Request,
    socket: Socket,
    key: Key,
    greeting: Greeting,
    knock: Knock,
}

impl Door {
    pub(crate) fn new(id: Id, key: Key, listeners: Vec<Socket>, members: usize) -> Self {
        let (visitors, room) = (VecDeque::new(), members + SPARE_ROOM);
        let (spare, (resting_until, alarm, full_since)) = (placeholder().ok(), Default::default());
        Self {
            id,
            key,
            listeners,
            visitors,
            room,
            resting_until,
            spare,
            alarm,
            full_since,
            wrong_keys: 0,
        }
    }

    pub(crate) fn full_since(&self) -> Option<Instant> {
        self.full_since
    }

    /// Tells `caller` to try again, and the user why.
    pub(crate) fn put_off(&mut self, caller: Caller, shortage: Shortage) {
        self.alarm.raise(shortage);
        send_small(&caller.socket, &Answer::short_of(shortage)).ok();
    }

    pub(crate) fn watch<'fd>(&'fd self, watch: &mut Watch<'fd>) {
        match self.resting_until {
            Some(time) => watch.until(time),
            None => self.listeners.iter().for_each(|listener| watch.readable(listener)),
        }
        for visitor in &self.visitors {
            watch.readable(&visitor.socket);
            watch.until(visitor.deadline);
        }
    }

    /// Does what is possible now, and returns the callers that have proved themselves.
    pub(crate) fn advance(&mut self, ready: &Ready, now: Instant) -> Vec<Caller> {
        let mut callers = Vec::new();
        for mut visitor in std::mem::take(&mut self.visitors) {
            let knock = match ready.has(&visitor.socket) {
                true => visitor.inbox.take(&visitor.socket),
                false => Ok(None),
            };
            match knock {
                Ok(Some(knock)) => callers.extend(self.examine(visitor, knock)),
                Ok(None) if now < visitor.deadline => self.visitors.push_back(visitor),
                Ok(None) | Err(_) => tracing::trace!("a visitor left without proving itself"),
            }
        }
        self.resting_until.take_if(|time| *time <= now);
        for index in 0..self.listeners.len() {
            if ready.has(&self.listeners[index]) {
                self.accept(index, now);
            }
        }
        callers
    }

    fn accept(&mut self, listener: usize, now: Instant) {
        for _ in 0..BATCH {
            self.spare = self.spare.take().or_else(|| placeholder().ok());
            let outcome = match self.listeners[listener].accept() {
                Ok((socket, _)) => {
                    self.full_since = None;
                    if let Err(error) = self.greet(socket, now) {
                        tracing::trace!(%error, "a visitor left before the greeting");
                    }
                    Ok(())
                }
                Err(error) if Shortage::of(&error).is_some() => self.make_room(listener, now),
                Err(error) => Err(error),
            };
            match outcome {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    Shortage::of(&error).into_iter().for_each(|it| self.alarm.raise(it));
                    self.resting_until = Some(now + REST);
                    return;
                }
            }
        }
    }

    /// Drops a visitor that stalls, or else tells the next caller that there is no room.
    fn make_room(&mut self, listener: usize, now: Instant) -> io::Result<()> {
        if self.visitors.front().is_some_and(|oldest| oldest.deadline + HASTE <= now + PATIENCE) {
            self.visitors.pop_front();
            return Ok(());
        }
        self.spare = None;
        let told = self.listeners[listener].accept().map(|(socket, _)| {
            self.alarm.raise(Shortage::Descriptors);
            self.full_since.get_or_insert(now);
            send_small(&socket, &Greeting::full(self.id)).ok();
        });
        self.spare = placeholder().ok();
        told
    }

    fn greet(&mut self, socket: Socket, now: Instant) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        keep_from_children(socket.as_raw_fd())?;
        let greeting = Greeting::new(self.id)?;
        send_small(&socket, &greeting)?;
        if self.visitors.len() >= self.room {
            self.visitors.pop_front();
        }
        let (inbox, deadline) = (Inbox::default(), now + PATIENCE);
        self.visitors.push_back(Visitor { socket, greeting, inbox, deadline });
        Ok(())
    }

    fn examine(&mut self, visitor: Visitor, knock: Knock) -> Option<Caller> {
        let Visitor { socket, greeting, .. } = visitor;
        match knock.verify(&self.key, &greeting).filter(|_| self.key.trusts(&socket)) {
            Some(request) => {
                Some(Caller { request, socket, key: self.key.clone(), greeting, knock })
            }
            None => {
                let from = socket.peer_addr().ok().and_then(|address| address.as_socket());
                tracing::debug!(?from, "turned a stranger away");
                if knock.is_pinwire() {
                    self.wrong_keys += 1;
                    // A courtesy, so that a rank with a mistyped secret can say what is wrong.
                    send_small(&socket, &Answer::zeroed()).ok();
                }
                None
            }
        }
    }
}

impl Caller {
    /// Returns the socket if the verdict is a welcome and the caller is still there.
    pub(crate) fn answer(self, verdict: Verdict) -> Option<Socket> {
        let answer = Answer::new(&self.key, &self.greeting, &self.knock, verdict);
        let sent = send_small(&self.socket, &answer).is_ok();
        (sent && verdict == Verdict::Welcome).then_some(self.socket)
    }
}
