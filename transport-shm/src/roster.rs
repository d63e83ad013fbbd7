//! A rank's channels, and which of them a poll looks at.

use std::{hint, mem};

use pinwire_engine::transport::PeerId;

use crate::channel::{Channel, LINGER};
use crate::signal::{self, Doorbell, KNOCKERS};

/// A channel is either watched, or parked with a request for a knock that has not been answered.
#[derive(Debug, Default)]
pub(crate) struct Roster {
    seats: Vec<Seat>,
    watched: Vec<PeerId>,
    /// Where in `watched` the next turn is.
    turn: usize,
}

#[derive(Debug, Default)]
struct Seat {
    channel: Option<Box<Channel>>,
    is_watched: bool,
}

impl Roster {
    pub(crate) fn insert(&mut self, peer: PeerId, channel: Channel) {
        self.seats.resize_with(self.seats.len().max(peer.index() + 1), Seat::default);
        self.seats[peer.index()].channel = Some(Box::new(channel));
        // Watching never allocates.
        self.watched.reserve(self.seats.len() - self.watched.len());
    }

    pub(crate) fn remove(&mut self, peer: PeerId) -> Option<Box<Channel>> {
        self.watched.retain(|&other| other != peer);
        mem::take(self.seats.get_mut(peer.index())?).channel
    }

    pub(crate) fn drain(&mut self) -> impl Iterator<Item = Box<Channel>> + use<> {
        mem::take(self).seats.into_iter().filter_map(|seat| seat.channel)
    }

    #[inline]
    pub(crate) fn get(&mut self, peer: PeerId) -> Option<&mut Channel> {
        self.seats.get_mut(peer.index())?.channel.as_deref_mut()
    }

    #[inline]
    pub(crate) fn open(&mut self, peer: PeerId) -> Option<&mut Channel> {
        self.get(peer).filter(|channel| channel.is_open())
    }

    pub(crate) fn peers(&self) -> impl Iterator<Item = PeerId> + use<> {
        (0..self.seats.len() as u32).map(PeerId)
    }

    pub(crate) fn all(&mut self) -> impl Iterator<Item = &mut Channel> {
        self.seats.iter_mut().filter_map(|seat| seat.channel.as_deref_mut())
    }

    #[inline]
    pub(crate) fn watched(&self) -> usize {
        self.watched.len()
    }

    /// The watched peers in rotation, so that a poll which stops early starves nobody.
    #[inline]
    pub(crate) fn next_turn(&mut self) -> Option<(PeerId, &mut Channel)> {
        self.turn = if self.turn + 1 < self.watched.len() { self.turn + 1 } else { 0 };
        let peer = *self.watched.get(self.turn)?;
        Some((peer, self.get(peer)?))
    }

    /// The first watched channel in turn that may have work. With `linger`, few channels are each
    /// looked at several times.
    #[inline]
    pub(crate) fn next_with_work(&mut self, linger: bool) -> Option<PeerId> {
        for _ in 0..self.watched().max(if linger { LINGER } else { 0 }) {
            match self.next_turn()? {
                (peer, channel) if channel.may_have_work() => return Some(peer),
                _ if linger => hint::spin_loop(),
                _ => {}
            }
        }
        None
    }

    /// Must follow anything that gives a channel work, or makes it wait for room.
    pub(crate) fn watch(&mut self, peer: PeerId) {
        if let Some(seat) = self.seats.get_mut(peer.index())
            && seat.channel.is_some()
            && !mem::replace(&mut seat.is_watched, true)
        {
            self.watched.push(peer);
        }
    }

    /// Watches every peer that may have knocked.
    #[cold]
    pub(crate) fn answer(&mut self, doorbell: &Doorbell) {
        for knocker in doorbell.answer() {
            for index in (knocker..self.seats.len()).step_by(KNOCKERS) {
                self.watch(PeerId(index as u32));
            }
        }
    }

    pub(crate) fn has_work(&self) -> bool {
        self.channels(&self.watched).any(Channel::has_work)
    }

    /// Parks the watched channels that `is_idle` picks, unless they turn out to have work. This
    /// settles the doorbell too.
    #[cold]
    pub(crate) fn park(&mut self, mut is_idle: impl FnMut(&mut Channel) -> bool) {
        let mut busy = 0;
        for index in 0..self.watched.len() {
            let Some(channel) = self.get(self.watched[index]) else { continue };
            if is_idle(channel) {
                channel.request_knock();
            } else {
                self.watched.swap(busy, index);
                busy += 1;
            }
        }
        signal::settle(self.channels(&self.watched[busy..]).flat_map(Channel::watchers));
        for index in (busy..self.watched.len()).rev() {
            let seat = &mut self.seats[self.watched[index].index()];
            seat.is_watched = seat.channel.as_deref().is_some_and(Channel::has_work);
            if !seat.is_watched {
                self.watched.swap_remove(index);
            }
        }
    }

    fn channels(&self, peers: &[PeerId]) -> impl Iterator<Item = &Channel> {
        peers.iter().filter_map(|peer| self.seats[peer.index()].channel.as_deref())
    }
}
