//! Reading and writing sockets that do not block.

use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;

use bytemuck::Pod;
use rustix::net::SendFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::Socket;

use super::Watch;

/// Collects a message of known length. It never reads past the end, because what follows may be
/// for a transport.
#[derive(Default)]
pub(crate) struct Inbox(Vec<u8>);

impl Inbox {
    /// The next `T`, once all of it has arrived.
    pub(crate) fn take<T: Pod>(&mut self, socket: &Socket) -> io::Result<Option<T>> {
        if !self.fill(socket, size_of::<T>())? {
            return Ok(None);
        }
        Ok(Some(bytemuck::pod_read_unaligned(&std::mem::take(&mut self.0))))
    }

    /// Says whether it holds `len` bytes. Memory grows only as they arrive.
    fn fill(&mut self, socket: &Socket, len: usize) -> io::Result<bool> {
        let missing = len.saturating_sub(self.0.len());
        match socket.take(missing as u64).read_to_end(&mut self.0) {
            Ok(read) if read == missing => Ok(true),
            Ok(_) => Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed")),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
        }
    }
}

/// Sends as much as fits, and never raises `SIGPIPE`.
pub(super) fn send(socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
    Ok(rustix::net::send(socket, bytes, SendFlags::NOSIGNAL)?)
}

/// Sends a message that is small enough to fit in a new socket's buffer.
pub(crate) fn send_small(socket: &Socket, message: &impl Pod) -> io::Result<()> {
    let bytes = bytemuck::bytes_of(message);
    if send(socket, bytes)? == bytes.len() { Ok(()) } else { Err(ErrorKind::WriteZero.into()) }
}

/// Carries serde values over an authenticated socket, each after its length.
pub(crate) struct Stream {
    pub(crate) socket: Socket,
    inbox: Inbox,
    outbox: Vec<u8>,
    /// The kernel reports a connection's failure once, perhaps to a write.
    failure: Option<io::Error>,
}

impl Stream {
    const PREFIX: usize = size_of::<u32>();

    pub(crate) fn new(socket: Socket) -> Self {
        Self { socket, inbox: Inbox::default(), outbox: Vec::new(), failure: None }
    }

    /// Queues `message`, and sends what fits. [`Stream::receive`] reports a failure, after the peer's
    /// last words.
    pub(crate) fn send(&mut self, message: &impl Serialize) {
        let bytes = postcard::to_stdvec(message).ok();
        match bytes.and_then(|bytes| Some((u32::try_from(bytes.len()).ok()?, bytes))) {
            Some((len, bytes)) => self.outbox.extend(len.to_le_bytes().into_iter().chain(bytes)),
            None => self.fail(io::Error::other("a message could not be encoded")),
        }
        self.flush();
    }

    pub(crate) fn flush(&mut self) {
        while self.has_output() {
            match send(&self.socket, &self.outbox) {
                Ok(sent) => self.outbox = self.outbox.split_off(sent),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => self.fail(error),
            }
        }
    }

    fn fail(&mut self, error: io::Error) {
        self.outbox.clear();
        self.failure.get_or_insert(error);
        self.socket.shutdown(Shutdown::Write).ok();
    }

    pub(crate) fn has_output(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// The next message, once all of it has arrived.
    pub(crate) fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.read().map_err(|error| self.failure.take().unwrap_or(error))
    }

    fn read<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        if !self.inbox.fill(&self.socket, Self::PREFIX)? {
            return Ok(None);
        }
        let len = u32::from_le(bytemuck::pod_read_unaligned(&self.inbox.0[..Self::PREFIX]));
        if !self.inbox.fill(&self.socket, Self::PREFIX.saturating_add(len as usize))? {
            return Ok(None);
        }
        let message = postcard::from_bytes(&std::mem::take(&mut self.inbox.0)[Self::PREFIX..]);
        message.map(Some).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
    }

    pub(crate) fn watch<'fd>(&'fd self, watch: &mut Watch<'fd>) {
        watch.readable(&self.socket);
        if self.has_output() {
            watch.writable(&self.socket);
        }
    }
}
