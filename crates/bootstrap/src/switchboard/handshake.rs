//! A transport's blocking handshake, on a thread that lasts no longer than it does.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::thread::JoinHandle;

use pinwire_os::unshared::keep_from_children;
use socket2::Socket;

use super::{Bell, Connection, LinkError, Linker, Order};
use crate::net::send_small;
use crate::shortage::{FOR_A_HANDSHAKE, Shortage, check_room};

/// Each side first sends this, or its [`Shortage`], so that both know why a link must wait.
const READY: u8 = 0;

pub(super) enum Setback {
    ShortHere(Shortage),
    ShortThere(Shortage),
    Failed(LinkError),
}

impl From<LinkError> for Setback {
    fn from(error: LinkError) -> Self {
        Shortage::told_by(&error.to_string()).map_or(Self::Failed(error), Self::ShortHere)
    }
}

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Self {
        LinkError::from(error).into()
    }
}

/// Dropping it ends the thread.
pub(super) struct Handshake<Link> {
    pub(super) is_local: bool,
    /// A second handle of the socket, through which the thread can be interrupted.
    socket: Socket,
    thread: Option<JoinHandle<Result<Link, Setback>>>,
}

impl<Link: Send + 'static> Handshake<Link> {
    /// [`Order::Collect`] follows.
    pub(super) fn start(
        linker: Arc<impl Linker<Link = Link>>,
        bell: Arc<Bell>,
        peer: u32,
        socket: Socket,
        is_dialler: bool,
    ) -> Result<Self, Setback> {
        socket.set_nonblocking(false)?;
        let is_local = socket.local_addr()?.is_unix();
        let work = move |socket: Socket| {
            let outcome = agree(&socket).and_then(|()| {
                let connection = match is_local {
                    true => Connection::Local(socket.into()),
                    false => Connection::Network(socket.into()),
                };
                linker.handshake(peer, connection, is_dialler).map_err(Setback::from)
            });
            bell.ring(Order::Collect(peer));
            outcome
        };
        let copy = check_room(FOR_A_HANDSHAKE).and_then(|()| socket.try_clone());
        let copy = copy.and_then(|copy| keep_from_children(copy.as_raw_fd()).map(|()| copy));
        let thread = copy.map_err(Setback::from).and_then(|copy| {
            let thread = std::thread::Builder::new().name("pinwire-link".into());
            thread.spawn(move || work(copy)).map_err(|_| Setback::ShortHere(Shortage::Threads))
        });
        if let Err(Setback::ShortHere(shortage)) = thread {
            send_small(&socket, &(shortage as u8)).ok();
        }
        Ok(Self { is_local, socket, thread: Some(thread?) })
    }

    pub(super) fn finish(mut self) -> Result<Link, Setback> {
        let outcome = self.thread.take().and_then(|thread| thread.join().ok());
        outcome.unwrap_or_else(|| Err(Setback::Failed("the handshake panicked".into())))
    }
}

fn agree(mut socket: &Socket) -> Result<(), Setback> {
    // A peer that is short has hung up, but what it said can still be read.
    let sent = send_small(socket, &READY);
    let mut theirs = [READY];
    socket.read_exact(&mut theirs)?;
    match Shortage::from_byte(theirs[0]) {
        Some(shortage) => Err(Setback::ShortThere(shortage)),
        None => Ok(sent?),
    }
}

impl<Link> Handshake<Link> {
    pub(super) fn interrupt(&self) {
        // This fails only if the connection has ended already.
        self.socket.shutdown(Shutdown::Both).ok();
    }
}

impl<Link> Drop for Handshake<Link> {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.interrupt();
            thread.join().ok();
        }
    }
}
