//! One socket's life: opening, carrying traffic, and the ways to end.

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

use pinwire_engine::transport::{Limits, PeerId, Sink};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, sockopt};

use crate::input::{Input, Reader};
use crate::output::Output;
use crate::wire::MAX_PAYLOAD;

/// Past `eager`, the round trip of a rendezvous is a few percent of the transfer.
const LIMITS: Limits = Limits { frame: MAX_PAYLOAD, eager: 2 << 20, expose: usize::MAX };
const IN_OR_OUT: EventFlags = EventFlags::IN.union(EventFlags::OUT);
/// How many reads one visit spends on dropping a closing link's input.
const DISCARDS: usize = 16;

#[derive(Debug)]
pub(crate) struct Link {
    peer: PeerId,
    pub(crate) socket: TcpStream,
    pub(crate) input: Input,
    pub(crate) output: Output,
    state: State,
    is_announced: bool,
    interest: EventFlags,
    /// Whether the transport's list of links with unfinished work has this one.
    is_listed: bool,
}

#[derive(Debug)]
enum State {
    Open,
    /// Writing the last of the output.
    Closing,
    /// Waiting for the peer's kernel to acknowledge it all. Closing the socket sooner would answer
    /// any input with a reset, and throw away what was not yet sent.
    Lingering,
    Aborted(Option<Errno>),
}

/// A link has ended, with this cause if it failed.
pub(crate) struct Ended(pub(crate) Option<io::Error>);

impl Link {
    pub(crate) fn new(peer: PeerId, socket: TcpStream, epoll: &OwnedFd) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        // A peer that computes for an hour with a full window is slow, not dead.
        sockopt::set_socket_keepalive(&socket, false)?;
        sockopt::set_tcp_user_timeout(&socket, 0)?;
        // A new socket has room, so this brings the visit that announces it.
        epoll::add(epoll, &socket, EventData::new_u64(peer.0.into()), IN_OR_OUT)?;
        Ok(Self {
            peer,
            socket,
            input: Input::default(),
            output: Output::default(),
            state: State::Open,
            is_announced: false,
            interest: IN_OR_OUT,
            is_listed: false,
        })
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    /// Whether reading is all that the link waits for, so that it can do without epoll.
    pub(crate) fn only_reads(&self) -> bool {
        self.is_open() && self.interest == EventFlags::IN
    }

    /// Joins `list` if the link holds frames, in either direction, and is not on it yet.
    #[inline]
    pub(crate) fn list_if_unfinished(&mut self, list: &mut Vec<PeerId>) {
        if !self.is_listed && self.stays_listed() {
            list.push(self.peer);
        }
    }

    #[inline]
    pub(crate) fn stays_listed(&mut self) -> bool {
        self.is_listed = self.input.is_paused() || !self.output.is_empty();
        self.is_listed
    }

    /// Writes held frames, and says whether it tried.
    pub(crate) fn flush(&mut self) -> bool {
        let can_write = !self.output.is_flushed() && !self.output.is_full();
        self.output.flush(&self.socket);
        can_write
    }

    /// Does what the link is ready for, and says whether anything arrived.
    #[inline]
    pub(crate) fn visit(
        &mut self,
        ready: EventFlags,
        epoll: &OwnedFd,
        reader: &mut Reader,
        sink: &mut impl Sink,
    ) -> Result<bool, Ended> {
        if !self.is_announced {
            self.is_announced = true;
            sink.opened(self.peer, LIMITS);
        }
        if ready.contains(EventFlags::OUT) {
            self.output.resume(&self.socket);
        }
        let arrived = match self.state {
            State::Open if ready == EventFlags::OUT => Ok(false),
            State::Open => self.input.receive(&self.socket, self.peer, reader, sink),
            State::Closing | State::Lingering => self.wind_down(epoll),
            State::Aborted(cause) => return Err(Ended(cause.map(Into::into))),
        };
        self.watch(epoll);
        arrived.map_err(|error| self.ended_by(error))
    }

    /// Asks epoll for the events that the link now waits for.
    #[inline]
    pub(crate) fn watch(&mut self, epoll: &OwnedFd) {
        let interest = match self.state {
            State::Open if self.is_announced && !self.output.is_full() => EventFlags::IN,
            // A socket that is shut down always has room. Its last acknowledgement is an edge.
            State::Lingering => IN_OR_OUT | EventFlags::ET,
            _ => IN_OR_OUT,
        };
        if interest != self.interest {
            self.interest = interest;
            self.register(epoll);
        }
    }

    pub(crate) fn close(&mut self) {
        if self.is_open() {
            self.state = State::Closing;
            self.input = Input::default();
        }
    }

    pub(crate) fn abort(&mut self, cause: Option<Errno>) {
        self.state = State::Aborted(cause);
        (self.input, self.output) = Default::default();
        // These fail only if the connection is gone already. The first makes the kernel drop its
        // output too, and the second raises an event even on a full socket.
        let _ = sockopt::set_socket_linger(&self.socket, Some(Duration::ZERO));
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    fn register(&mut self, epoll: &OwnedFd) {
        let data = EventData::new_u64(self.peer.0.into());
        if let Err(errno) = epoll::modify(epoll, &self.socket, data, self.interest) {
            self.abort(Some(errno));
        }
    }

    /// Takes a closing link one step on. Its end is `UnexpectedEof`, as an open link's is.
    #[cold]
    fn wind_down(&mut self, epoll: &OwnedFd) -> io::Result<bool> {
        if matches!(self.state, State::Closing) && self.output.is_flushed() {
            self.socket.shutdown(Shutdown::Write)?;
            self.state = State::Lingering;
        }
        // The end-of-stream mark counts as one byte, and need not be waited for.
        if matches!(self.state, State::Lingering)
            && pinwire_os::socket::unacknowledged(&self.socket)? <= 1
        {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        // The peer may be closing too, and waiting for room.
        let mut unwanted = [MaybeUninit::uninit(); 16 << 10];
        for _ in 0..DISCARDS {
            match net::recv(&self.socket, &mut unwanted, RecvFlags::DONTWAIT) {
                Ok((_, 0)) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(_) | Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return Ok(false),
                Err(errno) => return Err(errno.into()),
            }
        }
        // Input is left, so raise the edge again.
        self.register(epoll);
        Ok(false)
    }

    #[cold]
    fn ended_by(&self, error: io::Error) -> Ended {
        // A write that failed took the socket's error with it.
        let errors = [Some(error), self.output.failure().map(Into::into)];
        Ended(errors.into_iter().flatten().find(|error| !is_departure(error)))
    }
}

/// A process that exits with unread input resets its connections, which is no failure.
fn is_departure(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, NotConnected, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe | NotConnected)
}
