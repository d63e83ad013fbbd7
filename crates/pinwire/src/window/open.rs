//! Makes a window, and fixes the route to each of its parts.

use std::any::type_name;
use std::io;
use std::marker::PhantomData;

use pinwire_engine::transport::{Pinned, RemoteAccess, WindowKey};
use pinwire_engine::{Path, PeerId};
use pinwire_memory::{RegionId, Words};
use pinwire_runtime::Fabric;
use serde::{Deserialize, Serialize};

use super::Window;
use super::route::{Part, Route};
use crate::{Error, ErrorKind, Group, Plain, Result, Transport};

/// What each rank tells the others about its part.
#[derive(Serialize, Deserialize)]
pub(super) struct Card {
    pub(super) fingerprint: u64,
    pub(super) element: String,
    pub(super) len: usize,
    /// The part's region, or why there is none.
    pub(super) region: Result<u64, String>,
    pub(super) key: Option<WindowKey>,
    /// The NIC that has the part registered, if it can do atomics.
    pub(super) atomic_nic: Option<String>,
}

/// How one rank can reach the others' parts.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Reach {
    atomics_by_nic: bool,
    /// Whether it would need frames for some atomics, were they not to go by NIC.
    atomics_by_frames: bool,
    copies_by_frames: bool,
}

/// A NIC's atomics are not atomic with the CPU's, so all ranks use the NIC or none does.
fn atomics_go_by_nic(reaches: &[Reach]) -> bool {
    reaches.iter().all(|reach| reach.atomics_by_nic)
}

/// Whether owners must stay awake to serve their parts.
fn frames_are_used(reaches: &[Reach]) -> bool {
    let by_nic = atomics_go_by_nic(reaches);
    reaches.iter().any(|reach| reach.copies_by_frames || reach.atomics_by_frames && !by_nic)
}

fn has_atomics<T: Plain>() -> bool {
    T::FINGERPRINT == u64::FINGERPRINT
}

impl Group {
    /// Makes a [`Window`], in which this rank has `len` zeroed elements. All ranks call it with the
    /// same `T` and any `len`. It connects to every rank.
    pub fn window<T: Plain>(&self, len: usize) -> Result<Window<T>> {
        self.check_origin()?;
        // A rank that is gone fails the gathering below, on all ranks alike.
        _ = self.connect_all();
        let peers = (0..self.size()).map(|rank| self.peer(rank)).collect::<Result<Vec<_>>>()?;
        let bytes = len.checked_mul(T::INFO.size).ok_or(io::ErrorKind::OutOfMemory.into());
        let words = bytes.and_then(Words::create);
        let pin = words.as_ref().ok().and_then(|words| self.offer(words, &peers));
        let nic_has_atomics = pin.as_ref().is_some_and(|pin| pin.has_atomics);
        let card = Card {
            fingerprint: T::INFO.fingerprint.0,
            element: type_name::<T>().into(),
            len,
            region: words.as_ref().map(|words| words.region().id().0).map_err(io::Error::to_string),
            key: pin.as_ref().map(|pin| pin.key),
            atomic_nic: self.device().filter(|_| nic_has_atomics).map(str::to_owned),
        };
        let cards = self.gather_cards(&card).and_then(|(cards, number)| {
            self.check_cards(&cards).map(|regions| (cards, regions, number))
        });
        let (cards, regions, number) =
            cards.inspect_err(|_| words.iter().for_each(Words::retire))?;
        let words = words.map_err(|cause| Error::new(ErrorKind::OutOfMemory, cause))?;

        let (id, me) = (words.region().id(), self.rank());
        let (parts, by_nic, departures) = self.driver().with(|engine| {
            let fabric = engine.transport();
            let part = |rank| {
                let mapped = (rank == me).then(|| words.clone());
                find_part::<T>(fabric, peers[rank], regions[rank], &cards[rank], mapped)
            };
            let parts: Box<[_]> = (0..self.size()).map(part).collect();
            let mut pins = Vec::from_iter(pin);
            let may_use_nic =
                has_atomics::<T>() && cards.iter().all(|card| card.atomic_nic.is_some());
            let by_nic = may_use_nic.then(|| nic_routes(fabric, me, &parts, &cards, &mut pins));
            let mut others: Vec<_> = peers.iter().copied().zip(regions).collect();
            others.remove(me);
            engine.open_window(words, others, pins);
            (parts, by_nic.flatten(), engine.departures())
        });
        let mut window = Window {
            group: self.clone(),
            id,
            number,
            parts,
            departures,
            origin: self.endpoint().origin,
            element: PhantomData,
        };

        // This round also keeps every access back until every part is open.
        let reaches = self.gather_reaches(&Reach {
            atomics_by_nic: by_nic.is_some(),
            atomics_by_frames: window.parts.iter().any(|part| part.atomics.is_frames()),
            copies_by_frames: window.parts.iter().any(|part| part.copies.is_frames()),
        })?;
        if frames_are_used(&reaches) {
            self.driver().with(|engine| engine.serve_window(id));
        }
        let paths = by_nic.filter(|_| atomics_go_by_nic(&reaches)).unwrap_or_default();
        for (part, path) in window.parts.iter_mut().zip(paths) {
            part.atomics = Route::Engine(path);
        }
        tracing::debug!(rank = me, ?window, "opened a window");
        Ok(window)
    }

    /// Shares this rank's part with those on its host, and registers it if any comes by verbs.
    fn offer(&self, words: &Words, peers: &[PeerId]) -> Option<Pinned> {
        let me = peers[self.rank()];
        self.driver().with(|engine| {
            let fabric = engine.transport();
            let others = peers.iter().filter(|&&peer| peer != me);
            others.for_each(|&peer| fabric.share_window(peer, words));
            let by_verbs = |&peer: &PeerId| fabric.transport_to(peer) == Some(Transport::Verbs);
            peers.iter().any(by_verbs).then(|| fabric.pin_window(words))?
        })
    }

    /// Every rank's region, or an error that every rank has too.
    fn check_cards(&self, cards: &[Card]) -> Result<Vec<RegionId>> {
        let (me, ours) = (self.rank(), &cards[self.rank()]);
        let check = |(rank, Card { element, len, region, fingerprint, .. }): (usize, &Card)| {
            if *fingerprint != ours.fingerprint {
                let text = format_args!(
                    "rank {me} makes a window of {}, but rank {rank} one of {element}; give every \
                     rank the same type",
                    ours.element
                );
                return Err(Error::new(ErrorKind::WrongType, text).about(rank));
            }
            region.as_ref().copied().map(RegionId).map_err(|cause| {
                let text =
                    format_args!("rank {rank} cannot make a window of {len} × {element}: {cause}");
                Error::new(ErrorKind::OutOfMemory, text).about(rank)
            })
        };
        cards.iter().enumerate().map(check).collect()
    }
}

/// The best route for copies, and the route for atomics when the owner's host does them by CPU.
fn find_part<T: Plain>(
    fabric: &mut Fabric,
    owner: PeerId,
    region: RegionId,
    card: &Card,
    own: Option<Words>,
) -> Part {
    let frames = Route::Engine(Path::Frames(region));
    // A false length must neither overflow an offset nor lead the CPU past the mapping.
    let len = card.len.min(isize::MAX as usize / T::INFO.size);
    let mapped = own.or_else(|| fabric.map_window(owner, region));
    let mapped = mapped.filter(|words| words.holds(0, len * T::INFO.size));
    let (copies, atomics) = match (mapped, card.key) {
        (Some(words), _) => (Route::Cpu(words.clone()), Route::Cpu(words)),
        (None, Some(key)) if fabric.can_access(owner) => {
            // A flush takes both routes, and should not wait on one that nothing uses.
            let nic = Route::Engine(Path::Nic(owner, key));
            (nic.clone(), if has_atomics::<T>() { frames } else { nic })
        }
        (None, _) => (frames.clone(), frames),
    };
    Part { owner, len, copies, atomics }
}

/// A way to each part through its owner's NIC. For parts on this host, that is a loopback.
fn nic_routes(
    fabric: &mut Fabric,
    me: usize,
    parts: &[Part],
    cards: &[Card],
    pins: &mut Vec<Pinned>,
) -> Option<Vec<Path>> {
    let loopback = parts[me].owner;
    fabric.loop_back(loopback);
    fabric.can_access(loopback).then_some(())?;
    let route = |(part, card): (&Part, &Card)| match &part.copies {
        Route::Engine(path @ Path::Nic(..)) => Some(*path),
        Route::Cpu(_) if part.owner == loopback => Some(Path::Nic(loopback, card.key?)),
        // The owner's key is void outside its own process, so the mapping gets another.
        Route::Cpu(words) if card.atomic_nic == cards[me].atomic_nic => {
            pins.push(fabric.pin_window(words)?);
            pins.last().map(|pin| Path::Nic(loopback, pin.key))
        }
        _ => None,
    };
    parts.iter().zip(cards).map(route).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_served_only_if_some_rank_will_send_frames() {
        let mapped = Reach::default;
        let verbs = || Reach { atomics_by_nic: true, atomics_by_frames: true, ..mapped() };
        let without_loopback = Reach { atomics_by_nic: false, ..verbs() };
        let tcp = Reach { atomics_by_frames: true, copies_by_frames: true, ..mapped() };
        assert!(!frames_are_used(&[mapped(), mapped()]));
        assert!(!frames_are_used(&[verbs(), verbs()]));
        assert!(frames_are_used(&[verbs(), without_loopback]));
        assert!(frames_are_used(&[verbs(), mapped()]));
        assert!(frames_are_used(&[mapped(), tcp]));
    }
}
