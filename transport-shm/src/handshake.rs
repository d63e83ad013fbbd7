//! Turns a connected socket into a link.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::num::NonZeroI32;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use pinwire_memory::{Limit, Region};
use rustix::io::Errno;

use crate::layout::{Home, Lane, VERSION};
use crate::socket::{self, Listener, Speaker};
use crate::{barrier, peer_reached};

/// Added to [`VERSION`] by a process that has the asymmetric barrier.
const IS_ASYMMETRIC: u64 = 1;

/// Makes links for the [`Shm`](crate::Shm) that it came from, on any thread.
#[derive(Clone, Debug)]
pub struct Handshaker {
    pub(crate) home: Arc<Region>,
}

/// Memory shared with one peer, ready for [`Shm::attach`](crate::Shm::attach). If it is dropped
/// instead, the peer sees the link close.
#[derive(Debug)]
pub struct Link {
    pub(crate) speaker: Speaker,
    pub(crate) listener: Listener,
    pub(crate) output: Lane,
    pub(crate) input: Lane,
    pub(crate) peers_home: Home,
    pub(crate) may_skip_fences: bool,
    pub(crate) process: Option<NonZeroI32>,
}

impl Handshaker {
    /// Exchanges memory with the peer at the other end, of whom exactly one is the dialler. Success
    /// means that both have mapped it.
    ///
    /// This blocks for as long as the socket's timeouts allow. The peer must already be
    /// authenticated.
    pub fn handshake(&self, socket: UnixStream, is_dialler: bool) -> io::Result<Link> {
        let socket = Arc::new(socket);
        self.share(&socket, is_dialler).inspect_err(|error| {
            Limit::behind(error).inspect(|&limit| give_up(&socket, limit));
        })
    }

    fn share(&self, socket: &Arc<UnixStream>, is_dialler: bool) -> io::Result<Link> {
        let is_asymmetric = barrier::is_asymmetric();
        pass(socket, VERSION | if is_asymmetric { IS_ASYMMETRIC } else { 0 }, &self.home)?;
        let (greeting, home) = expect(socket)?;
        let peers_home = Home::new(&map(home, Home::SIZE)?);

        let lanes = if is_dialler {
            let lanes = Region::create(2 * Lane::SIZE)?;
            pass(socket, VERSION, &lanes)?;
            without_descriptor(&lanes)?
        } else {
            map(expect(socket)?.1, 2 * Lane::SIZE)?
        };
        socket::send(socket, VERSION, None)?;
        expect(socket)?;

        socket.set_nonblocking(true)?;
        Ok(Link {
            process: pinwire_os::socket::peer_process(socket),
            speaker: Speaker(socket.clone()),
            listener: Listener(socket.clone()),
            output: Lane::new(&lanes, usize::from(!is_dialler)),
            input: Lane::new(&lanes, usize::from(is_dialler)),
            peers_home,
            may_skip_fences: is_asymmetric && greeting & IS_ASYMMETRIC != 0,
        })
    }

    /// A link on which this rank receives what it sends.
    pub fn loopback(&self) -> io::Result<Link> {
        let (near, far) = UnixStream::pair()?;
        near.set_nonblocking(true)?;
        far.set_nonblocking(true)?;
        let lane = without_descriptor(&Region::create(Lane::SIZE)?)?;
        Ok(Link {
            process: None,
            speaker: Speaker(Arc::new(near)),
            listener: Listener(Arc::new(far)),
            output: Lane::new(&lane, 0),
            input: Lane::new(&lane, 0),
            peers_home: Home::new(&self.home),
            may_skip_fences: barrier::is_asymmetric(),
        })
    }
}

/// The kernel limits how many descriptors one user has in flight, which a large job can reach for
/// a moment while all its ranks connect.
fn pass(socket: &UnixStream, word: u64, region: &Region) -> io::Result<()> {
    let (start, patience) = (Instant::now(), socket.write_timeout()?.unwrap_or(Duration::MAX));
    loop {
        match socket::send(socket, word, region.descriptor()) {
            Err(Errno::TOOMANYREFS) if start.elapsed() < patience => {
                thread::sleep(Duration::from_millis(1));
            }
            result => return Ok(result?),
        }
    }
}

/// Tells the peer why, and stays until it has hung up, so that it does not fail on a write first.
fn give_up(socket: &UnixStream, limit: Limit) {
    if socket::send(socket, limit as u64, None).is_ok() && socket.shutdown(Shutdown::Write).is_ok()
    {
        while let Ok(Some(_)) = socket::receive(socket) {}
    }
}

fn expect(socket: &UnixStream) -> io::Result<(u64, Option<OwnedFd>)> {
    let (kind, text) = match socket::receive(socket) {
        Ok(Some((word, file))) if word & !IS_ASYMMETRIC == VERSION => return Ok((word, file)),
        Ok(Some((word, _))) => {
            if let Some(limit) = Limit::from_number(word) {
                return Err(peer_reached(limit));
            }
            (ErrorKind::InvalidData, "the peer runs another version of pinwire; rebuild both alike")
        }
        Ok(None) => (ErrorKind::UnexpectedEof, "the peer hung up before sharing its memory"),
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            (ErrorKind::TimedOut, "the peer did not share its memory in time")
        }
        Err(error) => return Err(error),
    };
    Err(io::Error::new(kind, text))
}

fn map(file: Option<OwnedFd>, size: usize) -> io::Result<Arc<Region>> {
    let region = Arc::new(Region::open(file.ok_or(Limit::OpenFiles)?.as_fd())?);
    if region.size() != size {
        let text = format!("the peer shared {} bytes where {size} belong", region.size());
        return Err(io::Error::new(ErrorKind::InvalidData, text));
    }
    Ok(region)
}

/// Maps a region again, so that a link costs no descriptor but its socket.
fn without_descriptor(region: &Region) -> io::Result<Arc<Region>> {
    Region::open(region.descriptor().ok_or(ErrorKind::InvalidInput)?).map(Arc::new)
}
