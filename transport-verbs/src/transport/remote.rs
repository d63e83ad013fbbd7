//! Windows: their registrations, the loopback link, and the start of each access.

use std::mem;
use std::os::unix::net::UnixDatagram;
use std::time::Instant;

use pinwire_engine::transport::{Access, PeerId, Pinned, Verb};
use pinwire_memory::{Payload, Words};

use super::Rdma;
use super::link::Link;
use crate::device::{self, Device};
use crate::error::Error;
use crate::regions;
use crate::wire::PAYLOAD;

impl<D: Device> Rdma<D> {
    pub(super) fn register_window(&mut self, words: &Words) -> Option<Pinned> {
        let (device, region) = (&self.resources.device, words.region());
        self.regions.release_retired();
        let (registration, keys) = regions::register(device, region, device::Access::Window)
            .inspect_err(|why| {
                regions::warn("a window will need its owner's CPU", region, why);
            })
            .ok()?;
        Some(Pinned {
            key: [region.base().as_ptr().expose_provenance() as u64, keys.remote.into()],
            has_atomics: device.capabilities().has_atomics,
            registration: Box::new(registration),
        })
    }

    pub(super) fn make_loopback(&mut self, me: PeerId) -> Result<(), Error> {
        if self.links.get(me).is_some() {
            return Ok(());
        }
        // A link ends when its socket does, and this one never will.
        let socket = UnixDatagram::unbound().map_err(|cause| Error::call("socket", cause))?;
        let (pair, terms) = self.handshaker.loopback()?;
        let mut link = Link::new(me, pair, self.resources.sizes.sends, terms, socket.into());
        link.is_loopback = true;
        self.links.insert(link);
        self.adopt_cqs();
        self.watch_links(Instant::now());
        // A sleeper has not asked a new queue to wake it.
        self.signals.bell.ring();
        Ok(())
    }

    #[inline(always)]
    pub(super) fn start_access(&mut self, peer: PeerId, access: Access) -> Result<(), Access> {
        // Otherwise the device would write memory that others read, or be given an empty segment.
        let is_sound = match access.verb {
            Verb::Get => matches!(access.data, Payload::Owned(_)),
            Verb::Put => !access.data.is_empty(),
            Verb::Atomic(_) => access.data.is_empty(),
        };
        // A link that is ending keeps the access, since a goodbye that explains it may be unread.
        let Some(link) = self.links.get(peer).filter(|link| is_sound && link.outbox.can_read())
        else {
            return Err(access);
        };
        // What fits one chunk is not worth registering a region for, and a loan could not be leaked.
        let is_direct = access.data.len() > PAYLOAD && !access.data.is_loan();
        let place = is_direct.then(|| access.data.place()).flatten();
        let keys = place.and_then(|place| self.regions.keys(&self.resources.device, &place.region));
        link.accesses.queue(access, keys.map(|keys| keys.local));
        self.post_accesses(peer);
        Ok(())
    }

    /// Goes on with the accesses that waited, since slots or chunks may have come free.
    #[inline]
    pub(super) fn resume_accesses(&mut self) {
        if !self.waiting_to_access.is_empty() {
            for peer in mem::take(&mut self.waiting_to_access) {
                self.post_accesses(peer);
            }
        }
    }

    #[inline(always)]
    fn post_accesses(&mut self, peer: PeerId) {
        let Some(link) = self.links.open(peer) else { return };
        if let Err(cause) = link.accesses.post(&mut link.outbox, &link.pair.qp, &mut self.chunks) {
            self.fail(peer, cause);
        } else if link.accesses.is_waiting() && !self.waiting_to_access.contains(&peer) {
            self.waiting_to_access.push(peer);
        }
    }
}
