//! A transport's blocking handshake, on a thread that lasts no longer than it does.

use std::io;
use std::net::Shutdown;
use std::sync::Arc;
use std::thread::JoinHandle;

use socket2::Socket;

use super::{Bell, Connection, LinkError, Linker, Order};

/// Dropping it ends the thread.
pub(super) struct Handshake<Link> {
    pub(super) is_local: bool,
    /// A second handle of the socket, through which the thread can be interrupted.
    socket: Socket,
    thread: Option<JoinHandle<Result<Link, LinkError>>>,
}

impl<Link: Send + 'static> Handshake<Link> {
    /// [`Order::Collect`] follows.
    pub(super) fn start(
        linker: Arc<impl Linker<Link = Link>>,
        bell: Arc<Bell>,
        peer: u32,
        socket: Socket,
        is_dialler: bool,
    ) -> io::Result<Self> {
        socket.set_nonblocking(false)?;
        let is_local = socket.local_addr()?.is_unix();
        let connection = match is_local {
            true => Connection::Local(socket.try_clone()?.into()),
            false => Connection::Network(socket.try_clone()?.into()),
        };
        let thread = std::thread::Builder::new().name("pinwire-link".into()).spawn(move || {
            let outcome = linker.handshake(peer, connection, is_dialler);
            bell.ring(Order::Collect(peer));
            outcome
        })?;
        Ok(Self { is_local, socket, thread: Some(thread) })
    }

    pub(super) fn finish(mut self) -> Result<Link, LinkError> {
        let outcome = self.thread.take().and_then(|thread| thread.join().ok());
        outcome.unwrap_or_else(|| Err("the handshake panicked".into()))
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
