//! The socket beside a link. Its end means that the peer has gone, and it carries single bytes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, Shutdown};

/// Tells a failure from a close.
const FAILED: u8 = b'!';
/// Asks whether the peer is polling.
const QUESTION: u8 = b'?';
const ANSWER: u8 = b'.';

pub(super) struct Line(OwnedFd);

/// What the peer has said.
pub(super) enum News {
    Nothing,
    Answer,
    /// It has ended the link, and if it did so for a fault, why.
    Ended(Option<io::Error>),
}

impl Line {
    pub(super) fn new(socket: OwnedFd) -> Self {
        Self(socket)
    }

    /// Says whether the question left.
    pub(super) fn ask(&self) -> bool {
        self.say(QUESTION)
    }

    /// Also answers the peer's question.
    pub(super) fn listen(&self) -> News {
        // A sound peer has at most a question, an answer and its failure on the way.
        let mut bytes = [0; 3];
        let heard = match net::recv(&self.0, &mut bytes, RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => return News::Nothing,
            Ok((0, _)) | Err(Errno::CONNRESET | Errno::PIPE) => return News::Ended(None),
            Ok((len, _)) => &bytes[..len],
            Err(cause) => return News::Ended(Some(cause.into())),
        };
        if heard.iter().any(|&byte| byte != QUESTION && byte != ANSWER) {
            return News::Ended(Some(io::Error::other("the peer's end of the verbs link failed")));
        }
        if heard.contains(&QUESTION) {
            self.say(ANSWER);
        }
        if heard.contains(&ANSWER) { News::Answer } else { News::Nothing }
    }

    pub(super) fn hang_up(&self, has_failed: bool) {
        if has_failed {
            self.say(FAILED);
        }
        // Closing would not do, since a forked child may hold the socket too.
        _ = net::shutdown(&self.0, Shutdown::Both);
    }

    fn say(&self, byte: u8) -> bool {
        net::send(&self.0, &[byte], SendFlags::DONTWAIT | SendFlags::NOSIGNAL).is_ok()
    }
}

impl AsFd for Line {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
