//! Messages to and from one peer, in each of the ways that a program can hold them.

use anyhow::{Result, bail, ensure};
use pinwire::{Buf, Group, Request, Status};

use crate::pattern::{self, Pattern};

/// How a benchmark holds its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffers {
    /// Borrowed slices, in blocking calls.
    Slices,
    /// `Buf`s, in non-blocking calls.
    Bufs,
    /// A new `Buf` for each message, which is written, given, taken and read.
    HandOver,
    /// `Vec`s of bytes as serde values, in blocking calls.
    Values,
    /// `Vec`s, in requests that are awaited on single-threaded tokio.
    Awaited,
}

impl Buffers {
    /// Every way.
    pub const ALL: &[Self] =
        &[Self::Slices, Self::Bufs, Self::HandOver, Self::Values, Self::Awaited];
    /// The ways of a [`Batch`].
    pub(crate) const BATCHED: &[Self] = &[Self::Slices, Self::Bufs, Self::HandOver, Self::Values];

    /// The spelling on the command line and in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Slices => "slices",
            Self::Bufs => "bufs",
            Self::HandOver => "hand-over",
            Self::Values => "values",
            Self::Awaited => "awaited",
        }
    }
}

/// A fixed number of messages of one size, each with memory of its own.
pub(crate) struct Batch<'a> {
    world: &'a Group,
    peer: usize,
    size: usize,
    storage: Storage,
}

enum Storage {
    Slices {
        outgoing: Vec<Vec<u8>>,
        incoming: Vec<Vec<u8>>,
    },
    Bufs {
        outgoing: Vec<Buf<u8>>,
        incoming: Vec<Buf<u8>>,
        sends: Vec<Request<Buf<u8>>>,
        receives: Vec<Request<(Buf<u8>, Status)>>,
    },
    HandOver {
        outgoing: Vec<Pattern>,
        incoming: Vec<Buf<u8>>,
    },
    Values {
        outgoing: Vec<Vec<u8>>,
        incoming: Vec<Vec<u8>>,
    },
}

impl<'a> Batch<'a> {
    pub(crate) fn new(
        world: &'a Group,
        peer: usize,
        buffers: Buffers,
        size: usize,
        count: usize,
    ) -> Result<Self> {
        let vecs = || vec![vec![0; size]; count];
        let bufs = || (0..count).map(|_| world.alloc(size)).collect::<Result<_, _>>();
        let storage = match buffers {
            Buffers::Slices => Storage::Slices { outgoing: vecs(), incoming: vecs() },
            Buffers::Bufs => {
                let (sends, receives) = (Vec::with_capacity(count), Vec::with_capacity(count));
                Storage::Bufs { outgoing: bufs()?, incoming: bufs()?, sends, receives }
            }
            Buffers::HandOver => {
                let outgoing = vec![Pattern::new(0, world.rank(), 0); count];
                Storage::HandOver { outgoing, incoming: bufs()? }
            }
            Buffers::Values => Storage::Values { outgoing: vecs(), incoming: vecs() },
            Buffers::Awaited => bail!("only pingpong awaits its messages"),
        };
        Ok(Self { world, peer, size, storage })
    }

    pub(crate) fn fill(&mut self, seed: u64) {
        let patterns = (0..).map(|index| Pattern::new(seed, self.world.rank(), index));
        match &mut self.storage {
            Storage::Slices { outgoing, .. } | Storage::Values { outgoing, .. } => {
                write_all(outgoing, patterns)
            }
            Storage::Bufs { outgoing, .. } => write_all(outgoing, patterns),
            Storage::HandOver { outgoing, .. } => {
                *outgoing = patterns.take(outgoing.len()).collect();
            }
        }
    }

    #[inline]
    pub(crate) fn send(&mut self) -> Result<()> {
        let to = self.world.to(self.peer);
        match &mut self.storage {
            Storage::Slices { outgoing, .. } => {
                for message in outgoing {
                    to.send(message)?;
                }
            }
            Storage::Bufs { outgoing, sends, .. } => {
                sends.extend(outgoing.drain(..).map(|message| to.start_send(message)));
                for send in sends.drain(..) {
                    outgoing.push(send.wait()?);
                }
            }
            Storage::HandOver { outgoing, .. } => {
                for pattern in outgoing {
                    let mut message = self.world.alloc_unzeroed(self.size)?;
                    pattern.write(&mut message);
                    to.give(message)?;
                }
            }
            Storage::Values { outgoing, .. } => {
                for message in outgoing {
                    to.send_value(message)?;
                }
            }
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn receive(&mut self) -> Result<()> {
        let (from, size) = (self.world.from(self.peer), self.size);
        let is_whole = |status: Status| check_length(status.len, size, status.source);
        match &mut self.storage {
            Storage::Slices { incoming, .. } => {
                for message in incoming {
                    is_whole(from.recv_into(message)?)?;
                }
            }
            Storage::Bufs { incoming, receives, .. } => {
                receives.extend(incoming.drain(..).map(|message| from.start_recv_into(message)));
                for receive in receives.drain(..) {
                    let (message, status) = receive.wait()?;
                    is_whole(status)?;
                    incoming.push(message);
                }
            }
            Storage::HandOver { incoming, .. } => {
                for kept in incoming {
                    // The last message goes home first, so that its sender can reuse it.
                    *kept = Buf::default();
                    let (message, status) = from.take()?;
                    is_whole(status)?;
                    pattern::read(&message);
                    *kept = message;
                }
            }
            Storage::Values { incoming, .. } => {
                for kept in incoming {
                    *kept = from.recv_value()?.0;
                    check_length(kept.len(), size, self.peer)?;
                }
            }
        }
        Ok(())
    }

    /// Checks that the last messages received are those that the peer filled from `seed`.
    pub(crate) fn verify(&self, seed: u64) -> Result<()> {
        let verify = |(index, message)| Pattern::new(seed, self.peer, index).verify(message);
        match &self.storage {
            Storage::Slices { incoming, .. } | Storage::Values { incoming, .. } => {
                incoming.iter().map(AsRef::as_ref).enumerate().try_for_each(verify)
            }
            Storage::Bufs { incoming, .. } | Storage::HandOver { incoming, .. } => {
                incoming.iter().map(AsRef::as_ref).enumerate().try_for_each(verify)
            }
        }
    }
}

#[inline]
pub(crate) fn check_length(len: usize, size: usize, source: usize) -> Result<()> {
    ensure!(len == size, "corrupt payload: {len} bytes of {size} came from rank {source}");
    Ok(())
}

fn write_all(messages: &mut [impl AsMut<[u8]>], patterns: impl Iterator<Item = Pattern>) {
    for (message, pattern) in messages.iter_mut().zip(patterns) {
        pattern.write(message.as_mut());
    }
}

#[cfg(test)]
mod tests {
    use super::{Batch, Buffers};

    #[test]
    fn messages_left_from_an_earlier_loop_do_not_verify() {
        for &buffers in Buffers::BATCHED {
            let check = |world| {
                let mut batch = Batch::new(&world, 0, buffers, 100, 3).unwrap();
                batch.fill(1);
                batch.send().unwrap();
                batch.receive().unwrap();
                batch.fill(2);
                (batch.verify(1).is_ok(), batch.verify(2).is_ok())
            };
            assert_eq!(pinwire::local(1, check).unwrap(), [(true, false)], "{buffers:?}");
        }
    }
}
