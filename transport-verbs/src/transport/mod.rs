//! The transport's state, and what the engine asks of it.

mod completions;
mod ending;
mod line;
mod link;
mod remote;
mod watchdog;

use std::collections::VecDeque;
use std::iter;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use pinwire_engine::transport::{
    Access, Bulk, Frames, Header, Limits, PeerId, Pinned, ReadId, RemoteAccess, RemoteKey, Sink,
    StreamId, Urgency,
};
use pinwire_memory::{Payload, Region, Span, Words};

use self::completions::Batch;
use self::link::{Link, Links};
use crate::choice::Description;
use crate::cqs::SharedCq;
use crate::device::{Completion, CompletionQueue, Device};
use crate::error::Error;
use crate::handshake::{RdmaHandshaker, RdmaLink};
use crate::inbox::Inbox;
use crate::outbox::{Chunks, Read};
use crate::regions::Regions;
use crate::resources::{Pair, Resources};
use crate::signals::{Signal, Signals};
use crate::wire::{Kind, Owner, PAYLOAD};

/// Past `eager`, two copies cost more than a read's extra round trip.
const LIMITS: Limits = Limits { frame: PAYLOAD, eager: 4 * PAYLOAD, expose: 4 * PAYLOAD };

/// The transport, on a real device or a model of one.
// The fields are in the order of their destruction: queue pairs go before the memory that they use.
pub struct Rdma<D: Device> {
    links: Links<D>,
    /// Halted queue pairs, each kept until a time by which its last receive has surely been flushed.
    lingering: VecDeque<(Instant, Pair<D>)>,
    /// Queue pairs that were connected and never attached.
    orphans: mpsc::Receiver<Pair<D>>,
    regions: Regions<D>,
    /// Present where there is a shared receive queue.
    inbox: Option<Inbox>,
    chunks: Chunks,
    /// The completion queue that was polled last, and the others in the order of their turns.
    cq: Arc<SharedCq<D>>,
    other_cqs: VecDeque<Arc<SharedCq<D>>>,
    batch: Batch,
    /// Links that the sink has not been told of.
    unannounced: Vec<PeerId>,
    /// Messages that arrived before their link was attached. Credits bound them.
    early: Vec<Completion>,
    /// Links with accesses that wait for a slot or a chunk.
    waiting_to_access: Vec<PeerId>,
    /// Whether a deadline may have passed.
    is_overdue: bool,
    /// When the watchdog next looks at the links.
    next_round: Instant,
    /// The latest of each kind, in order, which may explain a failure.
    port_events: Vec<(String, Instant)>,
    /// Without the work requests of live links, which count their own.
    counters: Counters,
    signals: Signals,
    handshaker: RdmaHandshaker<D>,
    resources: Arc<Resources<D>>,
}

/// What a transport has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Sends and reads posted.
    pub work_requests: u64,
    /// Completions of sends and reads.
    pub send_completions: u64,
    /// Completions of receives.
    pub receive_completions: u64,
    /// Pool regions registered.
    pub registrations: u64,
    /// Pool regions deregistered.
    pub deregistrations: u64,
    /// Pool regions that could not be registered.
    pub refused_registrations: u64,
}

impl<D: Device> Rdma<D> {
    /// Registers buffers and makes the shared queues, which are fastest with up to so many `links`.
    pub fn on(device: D, links: u32) -> Result<Self, Error> {
        let resources = Arc::new(Resources::new(device, links)?);
        let (slots, sizes) = (resources.arena.slots(), resources.sizes);
        let receives = sizes.shared_receives;
        // SAFETY: inbox and chunks take disjoint slots, of an arena that outlives every queue.
        let (inbox, chunks) = unsafe {
            let fill = |srq| Inbox::fill(srq, slots, receives, Owner::Shared);
            let free = (receives..receives + sizes.chunks).collect();
            (resources.srq.as_ref().map(fill).transpose(), Chunks::new(slots, free))
        };
        let inbox = inbox.map_err(|cause| Error::call("ibv_post_srq_recv", cause))?;
        let cq = resources.cqs.first();
        let signals = Signals::new(cq.cq.as_fd(), resources.device.event_descriptor())
            .map_err(|cause| Error::call("making descriptors to sleep on", cause))?;
        let (sender, orphans) = mpsc::channel();
        let bell = signals.bell.clone();
        tracing::debug!(port = %resources.device.description(), ?sizes, "opened verbs");
        Ok(Self {
            links: Links::new(),
            lingering: VecDeque::new(),
            orphans,
            regions: Regions::new(),
            inbox,
            chunks,
            cq,
            other_cqs: VecDeque::new(),
            batch: Batch::default(),
            unannounced: Vec::new(),
            early: Vec::new(),
            waiting_to_access: Vec::new(),
            is_overdue: false,
            next_round: Instant::now(),
            port_events: Vec::new(),
            counters: Counters::default(),
            signals,
            handshaker: RdmaHandshaker::new(resources.clone(), sender, bell),
            resources,
        })
    }

    /// The device, port and GID in use.
    pub fn describe(&self) -> &Description {
        self.resources.device.description()
    }

    /// What to sleep on after [`Frames::arm`]. It never changes.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    /// What makes links for [`Rdma::attach`].
    pub fn handshaker(&self) -> RdmaHandshaker<D> {
        self.handshaker.clone()
    }

    /// Starts to use a link. `socket` is the one that its handshake ran on.
    ///
    /// A second link to one peer, or a link of another transport, is closed unused.
    pub fn attach(&mut self, peer: PeerId, mut link: RdmaLink<D>, socket: OwnedFd) {
        let is_vacant = self.links.get(peer).is_none();
        let usable = |pair: &mut Pair<D>| is_vacant && pair.belongs_to(&self.resources);
        let Some(pair) = link.pair.pair.take_if(usable) else {
            return tracing::warn!(peer = peer.0, "refused a second or foreign verbs link");
        };
        let watched = self.signals.watch(socket.as_fd(), Signal::Socket(peer));
        self.links.insert(Link::new(peer, pair, self.resources.sizes.sends, link.terms, socket));
        self.adopt_cqs();
        self.watch_links(Instant::now());
        self.unannounced.push(peer);
        self.signals.bell.ring();
        if let Err(cause) = watched {
            self.fail(peer, cause.into());
        }
    }

    /// What has been done so far.
    pub fn counters(&self) -> Counters {
        let live: u64 = self.links.iter().map(|link| link.outbox.posted()).sum();
        Counters {
            work_requests: self.counters.work_requests + live,
            registrations: self.regions.registrations,
            deregistrations: self.regions.deregistrations,
            refused_registrations: self.regions.refusals,
            ..self.counters
        }
    }

    /// Starts to poll the completion queues that new queue pairs have needed.
    fn adopt_cqs(&mut self) {
        for queue in self.resources.cqs.after(1 + self.other_cqs.len()) {
            if let Err(cause) = self.signals.watch(queue.cq.as_fd(), Signal::Completion) {
                self.fail_all(&format!("cannot wait for a completion queue: {cause}"));
            }
            self.other_cqs.push_back(queue);
        }
    }

    fn cqs(&self) -> impl Iterator<Item = &D::Cq> {
        iter::once(&self.cq).chain(&self.other_cqs).map(|queue| &queue.cq)
    }

    #[inline(always)]
    fn send_message(&mut self, peer: PeerId, kind: Kind, header: &Header, payload: &[u8]) -> bool {
        let Some(link) = self.links.open(peer) else { return false };
        let sent = link.outbox.send(&link.pair.qp, &mut self.chunks, kind, header, payload);
        sent.unwrap_or_else(|cause| {
            self.fail(peer, cause);
            false
        })
    }
}

impl<D: Device> Frames for Rdma<D> {
    // Every frame is posted at once: a NIC is fastest with single posts.
    #[inline(always)]
    fn send(&mut self, peer: PeerId, header: &Header, payload: &[u8], _: Urgency) -> bool {
        self.send_message(peer, Kind::Frame, header, payload)
    }

    fn stream(&mut self, peer: PeerId, stream: StreamId, bytes: &[u8]) -> usize {
        let header = [stream.0, 0, 0, 0];
        let send = |piece: &&[u8]| self.send_message(peer, Kind::Piece, &header, piece);
        bytes.chunks(PAYLOAD).take_while(send).map(<[u8]>::len).sum()
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        if !self.unannounced.is_empty() {
            self.announce(sink);
        } else if self.has_completions() {
            self.take_completions(sink);
        } else if self.is_overdue {
            self.expire(sink);
        } else {
            return false;
        }
        true
    }

    // A message is microseconds away if it is not here, which is too long to linger.
    #[inline(always)]
    fn take_frame(
        &mut self,
        from: Option<PeerId>,
        _: bool,
        take: impl FnOnce(PeerId, &Header, &[u8]) -> bool,
    ) -> bool {
        self.take_next_frame(from, take)
    }

    fn check(&mut self, _: &mut impl Sink) {
        for signal in self.signals.take(&|| self.links.peers()) {
            match signal {
                Signal::Completion => self.cqs().for_each(D::Cq::consume_events),
                Signal::DeviceEvent => self.take_events(),
                Signal::Bell => self.adopt_orphans(),
                Signal::Timer => self.is_overdue = true,
                Signal::Socket(peer) => self.check_socket(peer),
            }
        }
        self.regions.release_retired();
    }

    fn arm(&mut self) -> bool {
        let armed = self.cqs().try_for_each(D::Cq::arm);
        if let Err(cause) = armed {
            self.fail_all(&format!("ibv_req_notify_cq failed: {cause}"));
        }
        // A completion from before the request raises no event.
        !self.has_completions() && self.unannounced.is_empty() && !self.is_overdue
    }

    fn close(&mut self, peer: PeerId) {
        self.begin_close(peer);
    }

    fn abort(&mut self, peer: PeerId) {
        if let Some(link) = self.links.get(peer) {
            link.wants_input = false;
            self.halt(peer, None);
        }
    }
}

impl<D: Device> Bulk for Rdma<D> {
    fn prepare(&mut self, region: &Arc<Region>) {
        if region.size() >= LIMITS.expose {
            self.regions.keys(&self.resources.device, region);
        }
    }

    fn expose(&mut self, peer: PeerId, payload: &Payload) -> Option<RemoteKey> {
        self.links.open(peer).filter(|link| link.outbox.can_read())?;
        let keys = self.regions.keys(&self.resources.device, &payload.place()?.region)?;
        Some([
            payload.as_ptr().expose_provenance() as u64,
            keys.remote.into(),
            payload.len() as u64,
        ])
    }

    fn read(
        &mut self,
        peer: PeerId,
        id: ReadId,
        [address, remote_key, exposed]: RemoteKey,
        len: usize,
        into: Span,
    ) -> Result<(), Span> {
        let fits = len > 0 && len <= into.len() && len as u64 <= exposed;
        let link = self.links.open(peer).filter(|link| fits && link.outbox.can_read());
        let Some(link) = link else { return Err(into) };
        let keys =
            into.place().and_then(|it| self.regions.keys(&self.resources.device, &it.region));
        let Some(keys) = keys else { return Err(into) };
        let (local_key, remote_key) = (keys.local, remote_key as u32);
        link.outbox.queue_read(Read { id, into, local_key, address, remote_key, len });
        if let Err(cause) = link.outbox.post_reads(&link.pair.qp) {
            self.fail(peer, cause);
        }
        Ok(())
    }
}

impl<D: Device> RemoteAccess for Rdma<D> {
    fn pin_window(&mut self, words: &Words) -> Option<Pinned> {
        self.register_window(words)
    }

    fn loop_back(&mut self, me: PeerId) {
        if let Err(error) = self.make_loopback(me) {
            tracing::warn!(%error, "no loopback link, so atomics will go as messages");
        }
    }

    fn can_access(&mut self, peer: PeerId) -> bool {
        self.links.open(peer).is_some_and(|link| link.outbox.can_read())
    }

    #[inline(always)]
    fn access(&mut self, peer: PeerId, access: Access) -> Result<(), Access> {
        self.start_access(peer, access)
    }
}
