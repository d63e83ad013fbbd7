//! The receiving half of a link.

use std::io::{self, IoSliceMut};
use std::mem;
use std::net::TcpStream;

use pinwire_engine::transport::{PeerId, Sink, StreamId};
use rustix::io::Errno;
use rustix::net::{self, RecvAncillaryBuffer, RecvFlags};

use crate::wire::{self, CHUNK_PREFIX, FRAME_PREFIX, Item, MAX_PAYLOAD};

const BUFFER: usize = FRAME_PREFIX + MAX_PAYLOAD;

/// What all links share while they receive.
#[derive(Debug, Default)]
pub(crate) struct Reader {
    /// A link keeps a buffer only while bytes wait in it, so idle peers cost no memory.
    spare: Vec<u8>,
    /// A thread may be asleep on the descriptor, and frames left in a buffer would not wake it.
    pub(crate) is_armed: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Input {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// The stream whose bytes come next, and how many.
    chunk: Option<(StreamId, usize)>,
    /// Delivery stopped early, because the caller had its message.
    is_paused: bool,
}

impl Input {
    /// Reads once and delivers. Says whether anything came. The peer's end is `UnexpectedEof`.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        socket: &TcpStream,
        peer: PeerId,
        reader: &mut Reader,
        sink: &mut impl Sink,
    ) -> io::Result<bool> {
        if self.buffer.is_empty() {
            self.buffer = mem::take(&mut reader.spare);
            self.buffer.resize(BUFFER, 0);
        }
        let arrived = mem::take(&mut self.is_paused) || self.read(socket, peer, sink)?;
        if arrived {
            self.deliver(peer, !reader.is_armed, sink)?;
        }
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
            reader.spare = mem::take(&mut self.buffer);
        }
        Ok(arrived)
    }

    /// Whether there is more to deliver, which epoll knows nothing of.
    pub(crate) fn is_paused(&self) -> bool {
        self.is_paused
    }

    #[inline]
    fn read(&mut self, socket: &TcpStream, peer: PeerId, sink: &mut impl Sink) -> io::Result<bool> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let result = match self.chunk {
            Some((stream, left)) => self.read_chunk(socket, peer, stream, left, sink),
            None => net::recv(socket, &mut self.buffer[self.end..], RecvFlags::DONTWAIT)
                .map(|(len, _)| len)
                .inspect(|len| self.end += len),
        };
        match result {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) => Ok(true),
            Err(Errno::AGAIN | Errno::INTR) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Reads straight into the stream's landing, and what follows into the buffer, which is empty.
    fn read_chunk(
        &mut self,
        socket: &TcpStream,
        peer: PeerId,
        stream: StreamId,
        left: usize,
        sink: &mut impl Sink,
    ) -> Result<usize, Errno> {
        let landing = sink.landing(peer, stream);
        let direct = landing.len().min(left);
        // Reading far into this stream's next chunk would cost a copy.
        let ahead = if landing.len() > left { CHUNK_PREFIX } else { BUFFER };
        let mut parts = [&mut landing[..direct], &mut self.buffer[..ahead]].map(IoSliceMut::new);
        let control = &mut RecvAncillaryBuffer::default();
        let len = net::recvmsg(socket, &mut parts, control, RecvFlags::DONTWAIT)?.bytes;
        let landed = len.min(direct);
        self.end = len - landed;
        self.chunk = (landed < left).then_some((stream, left - landed));
        if landed > 0 {
            sink.landed(peer, stream, landed);
        }
        Ok(len)
    }

    #[inline]
    fn deliver(&mut self, peer: PeerId, may_pause: bool, sink: &mut impl Sink) -> io::Result<()> {
        while self.start < self.end && !self.is_paused {
            let bytes = &self.buffer[self.start..self.end];
            if let Some((stream, left)) = self.chunk {
                let len = left.min(bytes.len());
                sink.streamed(peer, stream, &bytes[..len]);
                self.chunk = (len < left).then_some((stream, left - len));
                self.start += len;
                continue;
            }
            let Some((item, size)) = wire::parse(bytes)? else { break };
            self.start += size;
            match item {
                Item::Chunk(stream, len) => self.chunk = Some((stream, len)),
                Item::Frame(header, payload) => {
                    sink.frame(peer, &header, payload);
                    self.is_paused = may_pause && self.start < self.end && sink.is_satisfied();
                }
            }
        }
        Ok(())
    }
}
