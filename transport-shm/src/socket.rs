//! The socket beside a link's rings. A message is one word, and perhaps a descriptor.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use pinwire_memory::{Region, RegionId};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// Any other word is a region's id.
const BELL: u64 = 0;
/// Added to the id of a region that is no longer needed.
const RETIRED: u64 = 1 << 63;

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

/// Maps a region whose descriptor should have come with a word.
pub(crate) fn map(file: Option<OwnedFd>) -> io::Result<Arc<Region>> {
    let missing =
        "a peer's shared memory did not arrive; raise the limit on open files (ulimit -n)";
    Region::open(file.ok_or_else(|| io::Error::other(missing))?.as_fd()).map(Arc::new)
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
    pub(crate) fn show(&self, region: &Region) -> bool {
        region.descriptor().is_some_and(|file| send(&self.0, region.id().0, Some(file)).is_ok())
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
    Shown(RegionId, Option<OwnedFd>),
    Retired(RegionId),
    /// The peer has let go of all our memory.
    End,
}

/// The receiving half, which does not block.
#[derive(Debug)]
pub(crate) struct Listener(pub(crate) Arc<UnixStream>);

impl Listener {
    pub(crate) fn next(&self) -> io::Result<Option<Notice>> {
        Ok(Some(match receive(&self.0) {
            Ok(None) => Notice::End,
            Ok(Some((BELL, _))) => Notice::Bell,
            Ok(Some((word, _))) if word & RETIRED != 0 => Notice::Retired(RegionId(word ^ RETIRED)),
            Ok(Some((word, file))) => Notice::Shown(RegionId(word), file),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            Err(error) => return Err(error),
        }))
    }
}
