//! Connects a queue pair over a socket, and proves that its path works.
//!
//! There are three rounds: offers, connection and probe. In each, both ends say whether their step
//! worked, and both stop if either's did not. So they reach one verdict, with the socket in step.

mod offer;
mod probe;
mod resolution;

use std::io::{self, Read, Write};
use std::sync::{Arc, mpsc};

use self::offer::Offer;
use self::probe::Probe;
use self::resolution::Resolver;
use crate::device::{Device, QueuePair};
use crate::error::{Error, ErrorKind};
use crate::outbox::Terms;
use crate::resources::{Pair, Resources};
use crate::signals::Bell;

/// What each round's message starts with.
const WORKED: u8 = b'+';
const FAILED: u8 = b'-';

/// Makes links for one transport, on any thread.
pub struct RdmaHandshaker<D: Device> {
    pub(crate) resources: Arc<Resources<D>>,
    orphans: mpsc::Sender<Pair<D>>,
    bell: Bell,
    resolver: Resolver,
}

/// A connected queue pair, to be attached to the transport whose handshaker made it.
pub struct RdmaLink<D: Device> {
    pub(crate) pair: Unattached<D>,
    pub(crate) terms: Terms,
}

/// A queue pair that may have been sent messages, so that only the transport can dispose of it.
pub(crate) struct Unattached<D: Device> {
    pub(crate) pair: Option<Pair<D>>,
    home: RdmaHandshaker<D>,
}

impl<D: Device> RdmaHandshaker<D> {
    /// Also tries an inline send: MANA grants any inline size, and then ignores the flag.
    pub(crate) fn new(
        resources: Arc<Resources<D>>,
        orphans: mpsc::Sender<Pair<D>>,
        bell: Bell,
    ) -> Self {
        if let Err(error) = probe::try_inline(&resources) {
            tracing::warn!(%error, "an inline send failed, so small messages will be copied");
            resources.do_without_inline();
        }
        Self { resources, orphans, bell, resolver: Resolver::default() }
    }

    /// Connects to the peer that calls this on the other end of `socket`. The socket's timeouts
    /// must allow for the probe, which gives a dead path 5 s, and for as long to resolve an address.
    ///
    /// After an error of kind [`ErrorKind::Path`], the peer has one too, and the socket can be put
    /// to other use. The only other kind is [`ErrorKind::Socket`].
    pub fn handshake(
        &self,
        socket: &mut (impl Read + Write),
        is_dialler: bool,
    ) -> Result<RdmaLink<D>, Error> {
        let resources = &self.resources;
        let here = resources.device.description();
        let mut rounds = Rounds { socket, is_dialler, context: format!("from {here}") };

        let prepared = self.resources.pair().and_then(|pair| Ok((pair, Probe::new(resources, 0)?)));
        let prepared = prepared.map(|(pair, probe)| {
            let ours = Offer::new(resources, pair.qp.number(), probe.qp.number());
            (pair, probe, ours)
        });
        let said = prepared.as_ref().map_or(Vec::new(), |(.., ours)| ours.to_bytes());
        let ((pair, probe, ours), heard) = rounds.agree(prepared, &said)?;
        let theirs = Offer::parse(&heard).ok_or_else(not_a_handshake)?;
        rounds.context += &format!(" to {}", theirs.gid().to_canonical());

        let connected = ours.route_to(&theirs, &resources.device).and_then(|route| {
            let connect = || {
                self.resolver.connect(&pair.qp, &route, here.link_timeout)?;
                probe.connect(route, theirs.probe_queue())
            };
            connect().map(|()| route).map_err(|error| ours.blame_path(&theirs, error))
        });
        let pair = Unattached { pair: Some(pair), home: self.clone() };
        let (route, _) = rounds.agree(connected, &[])?;

        let probed = probe.run(route.mtu).map_err(|error| ours.blame_path(&theirs, error));
        rounds.agree(probed, &[])?;
        tracing::debug!(path = rounds.context, mtu = route.mtu, "connected a queue pair");
        Ok(RdmaLink { pair, terms: ours.terms_with(&theirs) })
    }

    /// A queue pair that is connected to itself.
    pub(crate) fn loopback(&self) -> Result<(Pair<D>, Terms), Error> {
        let pair = self.resources.pair()?;
        let offer = Offer::new(&self.resources, pair.qp.number(), 0);
        pair.qp.connect(&offer.route_to(&offer, &self.resources.device)?)?;
        Ok((pair, offer.terms_with(&offer)))
    }
}

struct Rounds<'a, S> {
    socket: &'a mut S,
    is_dialler: bool,
    /// The path, as far as it is known.
    context: String,
}

impl<S: Read + Write> Rounds<'_, S> {
    /// Tells the peer how a step went. If it worked at both ends, returns what the peer said.
    fn agree<T>(&mut self, step: Result<T, Error>, said: &[u8]) -> Result<(T, Vec<u8>), Error> {
        let exchanged = match &step {
            Ok(_) => self.exchange(WORKED, said),
            Err(error) => self.exchange(FAILED, error.to_string().as_bytes()),
        };
        let failure = |why: &str| format!("verbs cannot connect {}: {why}", self.context);
        match (step, exchanged.map_err(Error::socket)?) {
            (Ok(value), (WORKED, heard)) => Ok((value, heard)),
            (Ok(_), (FAILED, heard)) => {
                let why = format!("at the peer, {}", String::from_utf8_lossy(&heard));
                Err(Error::new(ErrorKind::Path, failure(&why)))
            }
            (Err(error), (WORKED | FAILED, _)) => {
                let message = failure(&error.to_string());
                Err(error.explained(ErrorKind::Path, message))
            }
            _ => Err(not_a_handshake()),
        }
    }

    fn exchange(&mut self, verdict: u8, body: &[u8]) -> io::Result<(u8, Vec<u8>)> {
        if self.is_dialler {
            self.say(verdict, body)?;
            self.hear()
        } else {
            let heard = self.hear()?;
            self.say(verdict, body).map(|()| heard)
        }
    }

    fn say(&mut self, verdict: u8, body: &[u8]) -> io::Result<()> {
        let len = u16::try_from(body.len()).unwrap_or(u16::MAX);
        self.socket
            .write_all(&[&[verdict][..], &len.to_le_bytes(), &body[..len.into()]].concat())?;
        self.socket.flush()
    }

    fn hear(&mut self) -> io::Result<(u8, Vec<u8>)> {
        let mut head = [0; 3];
        self.socket.read_exact(&mut head)?;
        let [verdict, low, high] = head;
        let is_known = verdict == WORKED || verdict == FAILED;
        let mut body = vec![0; if is_known { u16::from_le_bytes([low, high]).into() } else { 0 }];
        self.socket.read_exact(&mut body)?;
        Ok((verdict, body))
    }
}

fn not_a_handshake() -> Error {
    let message = "the peer did not answer with a verbs handshake; run one version on all ranks";
    Error::new(ErrorKind::Socket, message)
}

impl<D: Device> Clone for RdmaHandshaker<D> {
    fn clone(&self) -> Self {
        let Self { resources, orphans, bell, resolver } = self;
        let (bell, resolver) = (bell.clone(), resolver.clone());
        Self { resources: resources.clone(), orphans: orphans.clone(), bell, resolver }
    }
}

impl<D: Device> Drop for Unattached<D> {
    fn drop(&mut self) {
        // If the transport has gone, the refused message destroys the queue pair here.
        if self.pair.take().is_some_and(|pair| self.home.orphans.send(pair).is_ok()) {
            self.home.bell.ring();
        }
    }
}

impl<D: Device> std::fmt::Debug for RdmaLink<D> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Link").field(&self.terms).finish()
    }
}
