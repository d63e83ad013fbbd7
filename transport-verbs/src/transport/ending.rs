//! How a link ends.
//!
//! Whatever the reason, its queue pair is halted, its socket is shut, and one last note is posted.
//! The note's flush comes after every message that arrived and every request that held memory, so
//! the link is then reported closed. The queue pair lingers a little longer, because destroying it
//! can erase the completion of a shared buffer that it had begun to fill, and so lose the buffer.
//!
//! A queue pair that does not flush is destroyed at once. If that fails too, all that its requests hold
//! is leaked, or if it is only borrowed, deregistered.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use pinwire_engine::transport::{Frames, Header, Limits, PeerId, ReadId, Sink, StreamId};
use pinwire_memory::Span;

use super::Rdma;
use super::link::{Link, Phase};
use crate::device::{Destroy, Device, Event, QueuePair, Subject};
use crate::resources::Pair;

/// Far longer than any working device takes to flush a halted queue pair.
const FLUSH_TIME: Duration = Duration::from_secs(1);

impl<D: Device> Rdma<D> {
    pub(super) fn begin_close(&mut self, peer: PeerId) {
        let Some(link) = self.links.open(peer) else { return };
        (link.phase, link.wants_input) = (Phase::Closing, false);
        match link.outbox.confirm(&link.pair.qp) {
            Ok(()) if link.outbox.is_idle() => self.halt(peer, None),
            Ok(()) => {}
            Err(cause) => self.fail(peer, cause),
        }
    }

    /// Takes the next step, if a link that is ending has no request left.
    pub(super) fn continue_ending(&mut self, peer: PeerId, sink: &mut impl Sink) {
        match self.links.get(peer).filter(|link| link.outbox.is_idle()).map(|link| link.phase) {
            Some(Phase::Closing) => self.halt(peer, None),
            Some(Phase::Draining(_)) => self.finish(peer, sink),
            _ => {}
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, peer: PeerId, cause: io::Error) {
        if let Some(link) = self.links.get(peer).filter(|link| !link.is_halted()) {
            // Requests also fail because the peer has gone, which is then the better reason.
            let cause = link.peer_ending().unwrap_or(Some(cause));
            self.halt(peer, cause);
        }
    }

    #[cold]
    pub(super) fn fail_all(&mut self, why: &str) {
        for peer in self.links.peers() {
            self.fail(peer, io::Error::other(why));
        }
    }

    pub(super) fn check_socket(&mut self, peer: PeerId) {
        if let Some(cause) = self.links.get(peer).and_then(Link::peer_ending) {
            self.halt(peer, cause);
        }
    }

    pub(super) fn take_events(&mut self) {
        while let Some(Event { subject, name }) = self.resources.device.next_event() {
            let why = format!("{} reported: {name}", self.describe().device);
            match subject {
                Subject::Port => {
                    self.port_events.retain(|(earlier, _)| *earlier != name);
                    self.port_events.push((name, Instant::now()));
                }
                Subject::Device => self.fail_all(&why),
                Subject::Queue(queue) => {
                    if let Some(peer) = self.links.on_queue(queue).map(|link| link.peer) {
                        self.fail(peer, io::Error::other(why));
                    }
                }
            }
        }
    }

    /// Adds the port to a link's failure, and what has lately happened to it.
    fn locate(&mut self, cause: io::Error) -> io::Error {
        self.take_events();
        let here = self.describe();
        let mut text = format!("{cause}, on {}", here.name());
        for (name, time) in &self.port_events {
            text += &format!("; it reported \"{name}\" {:.1?} ago", time.elapsed());
        }
        if cause.kind() == io::ErrorKind::TimedOut {
            text += &format!("; PINWIRE_LINK_TIMEOUT is {:?}", here.link_timeout);
        }
        io::Error::new(cause.kind(), text)
    }

    pub(super) fn halt(&mut self, peer: PeerId, cause: Option<io::Error>) {
        let Some(link) = self.links.get(peer).filter(|link| !link.is_halted()) else { return };
        // The queue pair stops first: the peer takes the socket's end to mean that no read is left.
        let will_flush =
            link.pair.qp.halt().is_ok() && link.outbox.note(&link.pair.qp, true).is_ok();
        self.signals.forget(link.line.as_fd());
        if let Some(cause) = &cause {
            tracing::warn!(peer = peer.0, %cause, "a verbs link failed");
        }
        link.line.hang_up(cause.is_some());
        let deadline = Instant::now() + if will_flush { FLUSH_TIME } else { Duration::ZERO };
        link.phase = if will_flush { Phase::Draining(deadline) } else { Phase::Stuck };
        link.cause = cause;
        self.signals.wake_by(deadline);
    }

    /// Reports a halted link closed.
    fn finish(&mut self, peer: PeerId, sink: &mut impl Sink) {
        let Some(Link { mut pair, mut outbox, mut accesses, is_loopback, phase, cause, .. }) =
            self.links.remove(peer)
        else {
            return;
        };
        if phase != Phase::Stuck && outbox.is_idle() {
            self.linger(pair);
        // SAFETY: after a success, the queue pair is only dropped.
        } else if !unsafe { pair.qp.destroy() } {
            outbox.quarantine(&mut self.regions);
            accesses.quarantine();
            self.linger(pair);
        }
        self.counters.work_requests += outbox.posted();
        // SAFETY: the outbox is idle or quarantined, or its queue pair has just been destroyed.
        for read in unsafe { outbox.abandon(&mut self.chunks) } {
            sink.read_ended(read.id, read.into, false);
        }
        if !is_loopback {
            sink.closed(peer, cause.map(|cause| self.locate(cause)));
        }
        // SAFETY: as above.
        for access in unsafe { accesses.abandon(&mut self.chunks) } {
            sink.access_ended(access, None);
        }
        self.resume_accesses();
    }

    fn linger(&mut self, pair: Pair<D>) {
        let deadline = Instant::now() + FLUSH_TIME;
        self.lingering.push_back((deadline, pair));
        self.signals.wake_by(deadline);
    }

    /// Disposes of links that were never attached, and of what was sent on them.
    pub(super) fn adopt_orphans(&mut self) {
        while let Ok(pair) = self.orphans.try_recv() {
            self.adopt_cqs();
            // If it will not halt, destroying it stops it a little later.
            _ = pair.qp.halt();
            self.linger(pair);
            for completion in mem::take(&mut self.early) {
                self.stray(completion);
            }
        }
    }

    /// Acts on deadlines. Every completion queue has just been found empty, so a queue pair's number
    /// can be given up with no message left to be taken for its next holder's.
    #[cold]
    pub(super) fn expire(&mut self, sink: &mut impl Sink) {
        self.is_overdue = false;
        let now = Instant::now();
        for peer in self.links.peers() {
            match self.links.get(peer).map(|link| link.phase) {
                Some(Phase::Draining(deadline)) if deadline > now => self.signals.wake_by(deadline),
                Some(Phase::Draining(_) | Phase::Stuck) => self.finish(peer, sink),
                _ => {}
            }
        }
        self.watch_links(now);
        self.lingering.retain(|&(deadline, _)| deadline > now);
        if let Some(&(deadline, _)) = self.lingering.front() {
            self.signals.wake_by(deadline);
        }
    }
}

impl<D: Device> Drop for Rdma<D> {
    fn drop(&mut self) {
        for peer in self.links.peers() {
            self.abort(peer);
        }
        let deadline = Instant::now() + FLUSH_TIME;
        while self.links.iter().any(|link| link.phase != Phase::Stuck) && Instant::now() < deadline
        {
            if !self.poll(&mut Nobody) {
                thread::yield_now();
            }
        }
        for peer in self.links.peers() {
            self.finish(peer, &mut Nobody);
        }
    }
}

/// Hears the last reports of a transport that is being dropped.
struct Nobody;

impl Sink for Nobody {
    fn opened(&mut self, _: PeerId, _: Limits) {}
    fn frame(&mut self, _: PeerId, _: &Header, _: &[u8]) {}
    fn gift(&mut self, _: PeerId, _: &Header, _: Span) {}
    fn landed(&mut self, _: PeerId, _: StreamId, _: usize) {}
    fn read_ended(&mut self, _: ReadId, _: Span, _: bool) {}
    fn closed(&mut self, _: PeerId, _: Option<io::Error>) {}

    fn landing(&mut self, _: PeerId, _: StreamId) -> &mut [u8] {
        &mut []
    }

    fn is_satisfied(&self) -> bool {
        false
    }
}
