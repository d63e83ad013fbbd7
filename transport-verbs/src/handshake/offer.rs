//! What each end tells the other, and what follows from the two.

use std::hash::{BuildHasher, RandomState};
use std::net::Ipv6Addr;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use crate::choice::FULL_MEMBER;
use crate::device::{Device, Route};
use crate::error::{Error, ErrorKind};
use crate::inventory::GidKind;
use crate::outbox::Terms;
use crate::resources::Resources;

/// One fewer than the 7 that rxe takes to mean "for ever".
const RETRIES: u8 = 6;
/// Queue pair and packet numbers have 24 bits.
const MAX_NUMBER: u32 = (1 << 24) - 1;
const KINDS: [GidKind; 3] = [GidKind::InfiniBand, GidKind::RoceV1, GidKind::RoceV2];

/// It travels in the host's byte order, as all plain data does.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Offer {
    gid: [u8; 16],
    queue: u32,
    probe_queue: u32,
    psn: u32,
    mtu: u16,
    partition: u16,
    max_message: u32,
    window: u16,
    lid: u16,
    /// An index into [`KINDS`].
    kind: u16,
    needs_grh: u8,
    read_depth: u8,
}

impl Offer {
    pub(super) fn new(resources: &Resources<impl Device>, queue: u32, probe_queue: u32) -> Self {
        let here = resources.device.description();
        Self {
            gid: here.gid.address.octets(),
            queue,
            probe_queue,
            // Random, so that a late packet for an earlier holder of the number is not accepted.
            psn: RandomState::new().hash_one(queue) as u32 & MAX_NUMBER,
            mtu: here.port.mtu as u16,
            partition: here.partition.key,
            max_message: here.port.max_message,
            window: resources.sizes.window() as u16,
            lid: here.port.lid,
            kind: here.gid.kind as u16,
            needs_grh: here.port.needs_grh.into(),
            read_depth: resources.device.capabilities().read_depth,
        }
    }

    pub(super) fn to_bytes(self) -> Vec<u8> {
        bytemuck::bytes_of(&self).to_vec()
    }

    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let offer: Self = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        let is_sound = matches!(offer.mtu, 256 | 512 | 1024 | 2048 | 4096)
            && offer.queue.max(offer.probe_queue).max(offer.psn) <= MAX_NUMBER
            && usize::from(offer.kind) < KINDS.len()
            && offer.window > 0;
        is_sound.then_some(offer)
    }

    pub(super) fn gid(&self) -> Ipv6Addr {
        self.gid.into()
    }

    pub(super) fn probe_queue(&self) -> u32 {
        self.probe_queue
    }

    /// `device` is the one that made this offer.
    pub(super) fn route_to(&self, peer: &Self, device: &impl Device) -> Result<Route, Error> {
        self.check_match(peer)?;
        let here = device.description();
        let is_one_subnet = self.kind() == GidKind::InfiniBand && self.gid[..8] == peer.gid[..8];
        let needs_grh = !is_one_subnet || self.needs_grh != 0 || peer.needs_grh != 0;
        Ok(Route {
            queue: peer.queue,
            lid: peer.lid,
            gid: needs_grh.then(|| peer.gid()),
            source_index: if needs_grh { gid_index(device)? } else { here.gid.index },
            traffic_class: here.traffic_class,
            service_level: here.service_level,
            mtu: self.mtu.min(peer.mtu).into(),
            send_psn: self.psn,
            receive_psn: peer.psn,
            read_depth: self.read_depth.min(peer.read_depth),
            timeout: retry_timer(here.link_timeout),
            retries: RETRIES,
        })
    }

    fn check_match(&self, peer: &Self) -> Result<(), Error> {
        let (ours, theirs) = (self.protocol(), peer.protocol());
        if ours != theirs {
            let message = format!(
                "one end uses {ours} and the other {theirs}; choose ports and GIDs of one kind \
                 with PINWIRE_DEVICE and PINWIRE_GID_INDEX"
            );
            return Err(Error::new(ErrorKind::Path, message));
        }
        let (ours, theirs) = (self.partition, peer.partition);
        let can_talk = (ours ^ theirs) & !FULL_MEMBER == 0 && (ours | theirs) & FULL_MEMBER != 0;
        if self.kind() == GidKind::InfiniBand && !can_talk {
            let message = format!(
                "the ends have the partition keys {ours:#06x} and {theirs:#06x}; with \
                 PINWIRE_PARTITION_KEY, choose a partition that has both, and one as a full member"
            );
            return Err(Error::new(ErrorKind::Path, message));
        }
        Ok(())
    }

    pub(super) fn terms_with(&self, peer: &Self) -> Terms {
        let can_read = self.read_depth.min(peer.read_depth) > 0;
        Terms {
            credits: peer.window.into(),
            peer_credits: self.window.into(),
            max_read: if can_read { self.max_message.min(peer.max_message) } else { 0 },
        }
    }

    /// Adds the likely cause to a failure to reach `peer`.
    pub(super) fn blame_path(&self, peer: &Self, error: Error) -> Error {
        let likely = match self.kind() {
            GidKind::InfiniBand => "the ports are on different fabrics".to_owned(),
            GidKind::RoceV1 => "a router lies between, which RoCE v1 cannot cross".to_owned(),
            GidKind::RoceV2 => format!(
                "there is no route between the two addresses, a firewall drops UDP port 4791, or a \
                 switch drops packets of {} bytes",
                self.mtu.min(peer.mtu)
            ),
        };
        let message = format!(
            "{error}. Most likely {likely}; PINWIRE_DEVICE and PINWIRE_GID_INDEX choose another path"
        );
        error.explained(ErrorKind::Path, message)
    }

    fn kind(&self) -> GidKind {
        KINDS[usize::from(self.kind)]
    }

    fn protocol(&self) -> String {
        match (self.kind(), self.gid().to_ipv4_mapped()) {
            (GidKind::RoceV2, Some(_)) => "RoCE v2 over IPv4".to_owned(),
            (GidKind::RoceV2, None) => "RoCE v2 over IPv6".to_owned(),
            (kind, _) => kind.to_string(),
        }
    }
}

/// Where the port's address is now. It moves when an interface's addresses are set again.
fn gid_index(device: &impl Device) -> Result<u8, Error> {
    let here = device.description();
    let table = device.gids()?.into_iter();
    let same = table.filter(|gid| (gid.kind, gid.address) == (here.gid.kind, here.gid.address));
    same.map(|gid| gid.index).min_by_key(|&index| index != here.gid.index).ok_or_else(|| {
        let address = here.gid.address.to_canonical();
        Error::new(ErrorKind::Path, format!("{} no longer has the address {address}", here.name()))
    })
}

/// The shortest timer whose tries together last `link_timeout`.
fn retry_timer(link_timeout: Duration) -> u8 {
    let total = |power: &u8| Duration::from_nanos(4096 << power) * u32::from(RETRIES + 1);
    (1..31).find(|power| total(power) >= link_timeout).unwrap_or(31)
}
