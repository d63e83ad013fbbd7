//! The socket beside a link's rings. A message is one word, and perhaps a descriptor.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use pinwire_memory::{Region, RegionId};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recv, recvmsg, sendmsg,
};

use crate::spare::Spare;

/// Any other word is a region's id.
const BELL: u64 = 0;
/// Added to the id of a region that is no longer needed.
const RETIRED: u64 = 1 << 63;
/// Added to the id of a window's region as it is shown.
const WINDOW: u64 = 1 << 62;

/// What a region holds. Its owner says so when it shows the region, which is then used in no other way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contents {
    Buffers,
    Window,
}

/// A word is too short for the kernel to split.
pub(crate) fn send(socket: &UnixStream, word: u64, file: Option<BorrowedFd>) -> Result<(), Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if file.is_some() {
        control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    }
    let word = word.to_ne_bytes();
    retry_on_intr(|| sendmsg(socket, &[IoSlice::new(&word)], &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// Returns `None` at the end. The kernel drops a descriptor that this process has no room for.
pub(crate) fn receive(socket: &UnixStream) -> io::Result<Option<(u64, Option<OwnedFd>)>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut word = [0; size_of::<u64>()];
    let flags = RecvFlags::CMSG_CLOEXEC;
    let received =
        retry_on_intr(|| recvmsg(socket, &mut [IoSliceMut::new(&mut word)], &mut control, flags));
    match received.map(|message| message.bytes) {
        // A peer that ends with bells unread resets the connection.
        Ok(0) | Err(Errno::CONNRESET) => return Ok(None),
        Ok(len) if len == word.len() => {}
        Ok(_) => {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the peer sent half a word"));
        }
        Err(error) => return Err(error.into()),
    }
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    Ok(Some((u64::from_ne_bytes(word), file)))
}

/// The sending half. Dropping it tells the peer that we hold none of its memory, as exiting does.
#[derive(Debug)]
pub(crate) struct Speaker(pub(crate) Arc<UnixStream>);

impl Speaker {
    pub(crate) fn ring(&self) {
        // A socket that is full has woken the peer already, and one that is broken has no peer.
        let _ = send(&self.0, BELL, None);
    }

    /// Says whether the peer will get the region.
    pub(crate) fn show(&self, region: &Region, contents: Contents) -> bool {
        let word = region.id().0 | if contents == Contents::Window { WINDOW } else { 0 };
        region.descriptor().is_some_and(|file| send(&self.0, word, Some(file)).is_ok())
    }

    /// Says whether the peer will hear of it.
    pub(crate) fn retire(&self, region: RegionId) -> bool {
        send(&self.0, region.0 | RETIRED, None).is_ok()
    }
}

impl Drop for Speaker {
    fn drop(&mut self) {
        // It fails only if there is nobody left to tell.
        let _ = self.0.shutdown(Shutdown::Write);
    }
}

/// What a [`Speaker`] said.
pub(crate) enum Notice {
    Bell,
    Shown(RegionId, Contents, Option<OwnedFd>),
    Retired(RegionId),
    /// The peer has let go of all our memory.
    End,
}

/// The receiving half, which does not block.
#[derive(Debug)]
pub(crate) struct Listener(pub(crate) Arc<UnixStream>);

impl Listener {
    /// Releases `spare` if a region is next, to make room for its descriptor.
    pub(crate) fn next(&self, spare: &mut Spare) -> io::Result<Option<Notice>> {
        let mut word = BELL.to_ne_bytes();
        match recv(&self.0, &mut word, RecvFlags::PEEK) {
            Err(Errno::AGAIN) => return Ok(None),
            Ok(_) if word != BELL.to_ne_bytes() => spare.release(),
            _ => {}
        }
        Ok(Some(match receive(&self.0) {
            Ok(None) => Notice::End,
            Ok(Some((BELL, _))) => Notice::Bell,
            Ok(Some((word, _))) if word & RETIRED != 0 => Notice::Retired(RegionId(word ^ RETIRED)),
            Ok(Some((word, file))) => {
                let contents =
                    if word & WINDOW == 0 { Contents::Buffers } else { Contents::Window };
                Notice::Shown(RegionId(word & !WINDOW), contents, file)
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            Err(error) => return Err(error),
        }))
    }
}
