//! Links that open and close, peers that go away, and this engine's own goodbye.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustc_hash::FxHashMap;

use crate::engine::Core;
use crate::message::{Holder, Stage};
use crate::peer::{Link, Peer};
use crate::transport::{Limits, Transport};
use crate::wire::Terms;
use crate::{Context, Departure, Engine, Fault, Filter, MessageId, PeerId};

/// Who is in each group, so that a receive from any rank can learn of departures.
#[derive(Debug, Default)]
pub(crate) struct Rosters {
    groups: FxHashMap<Context, Roster>,
    has_departures: bool,
    departures: Departures,
}

/// Says, without the engine's lock, whether any peer has gone or any group is revoked.
#[derive(Clone, Debug, Default)]
pub struct Departures(Arc<AtomicBool>);

impl Departures {
    /// Whether the engine is worth asking about either.
    #[inline]
    pub fn any(&self) -> bool {
        // Relaxed: a hint. The engine's lock orders the data.
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Debug)]
struct Roster {
    members: Arc<[PeerId]>,
    departed: usize,
    /// Losses that no receive from any rank has reported. A goodbye is no loss.
    unreported: VecDeque<Fault>,
}

impl Roster {
    fn note(&mut self, peer: PeerId, departure: &Departure) {
        self.departed += 1;
        if *departure != Departure::Left {
            self.unreported.push_back(Fault::Gone(peer, departure.clone()));
        }
    }

    fn is_deserted(&self) -> bool {
        self.departed > 0 && self.departed + 1 >= self.members.len()
    }
}

impl Rosters {
    pub(crate) fn has_departures(&self) -> bool {
        self.has_departures
    }

    /// Makes [`Departures::any`] true.
    pub(crate) fn raise_doubt(&self) {
        // Relaxed: as there.
        self.departures.0.store(true, Ordering::Relaxed);
    }

    pub(crate) fn members(&self, context: Context) -> Option<&Arc<[PeerId]>> {
        self.groups.get(&context).map(|roster| &roster.members)
    }

    pub(crate) fn has_member(&self, id: PeerId) -> bool {
        self.groups.values().any(|roster| roster.members.contains(&id))
    }

    #[inline]
    pub(crate) fn has_news_for(&self, context: Context) -> bool {
        let has_news = |roster: &Roster| roster.is_deserted() || !roster.unreported.is_empty();
        self.has_departures && self.groups.get(&context).is_some_and(has_news)
    }
}

impl<T: Transport> Engine<T> {
    /// Says who can send in `context`, this engine included.
    pub fn open_group(&mut self, context: Context, members: Arc<[PeerId]>) {
        let mut roster = Roster { members: members.clone(), departed: 0, unreported: [].into() };
        for &id in members.iter().filter(|&&id| id != self.core.config.me) {
            if let Some(departure) = self.departure(id) {
                roster.note(id, departure);
            }
        }
        self.core.rosters.groups.insert(context, roster);
        self.core.take_early_words(context);
        self.pump();
    }

    /// Undoes [`Engine::open_group`].
    pub fn close_group(&mut self, context: Context) {
        let Some(roster) = self.core.rosters.groups.remove(&context) else { return };
        self.resign(context);
        self.core.dismiss_guests(&roster.members);
        self.pump();
    }

    /// How a peer went away, if it has.
    pub fn departure(&self, peer: PeerId) -> Option<&Departure> {
        self.core.peers.get(peer)?.departure.as_ref()
    }

    /// See [`Departures`].
    pub fn departures(&self) -> Departures {
        self.core.rosters.departures.clone()
    }

    /// Takes word from elsewhere that a peer is gone. A link to it has the last word, after all that
    /// it carries, unless the peer has [`Departure::Failed`]: then the link is cut.
    pub fn peer_gone(&mut self, peer: PeerId, departure: Departure) {
        // This comes first, since the poll may be the last that the engine hears of a guest.
        self.core.peers.entry(peer).reported = Some(departure.clone());
        self.poll();
        let Some(known) = self.core.peers.get(peer) else { return };
        match departure {
            Departure::Failed(cause) => self.core.cut_off(peer, cause),
            _ if known.has_link() => self.core.reconsider(peer),
            departure => self.core.link_closed(peer, departure),
        }
        self.pump();
    }

    /// Says goodbye: refuses whatever comes, and closes each link once its sends have ended.
    pub fn leave(&mut self) {
        let core = &mut self.core;
        if mem::replace(&mut core.is_leaving, true) {
            return;
        }
        for (_, id) in core.posted.in_order() {
            core.end_receive(id, Err(Fault::Closed), None);
        }
        let unwanted = core.messages.iter().filter(|(_, message)| message.holder == Holder::Queue);
        for id in unwanted.map(|(id, _)| MessageId(id)).collect::<Vec<_>>() {
            core.discard(id);
        }
        for id in core.peers.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            core.list_output(id);
        }
        self.pump();
    }

    /// Has the link to `id` end with no goodbye when it is left, so that the peer sees a failure.
    /// What has begun to leave still arrives, and the other sends fail.
    pub fn desert(&mut self, id: PeerId) {
        let Some(peer) = self.core.peers.get_mut(id) else { return };
        peer.is_deserted = true;
        for send in mem::take(&mut peer.backlog) {
            self.core.end_send(send, Err(Fault::Closed));
        }
        self.core.list_output(id);
    }

    /// Closes a group, and deserts the guests that this dismisses.
    pub fn desert_group(&mut self, context: Context) {
        let Some(roster) = self.core.rosters.groups.remove(&context) else { return };
        for &id in roster.members.iter() {
            if id >= self.core.first_guest && !self.core.rosters.has_member(id) {
                self.desert(id);
            }
        }
        self.core.rosters.groups.insert(context, roster);
        self.close_group(context);
    }

    /// The peers that are known to have failed: those that were lost, or blamed by a revocation.
    pub fn culprits(&self) -> Vec<PeerId> {
        let is_lost =
            |peer: &Peer| peer.departure.as_ref().is_some_and(|how| *how != Departure::Left);
        let lost = self.core.peers.iter().filter(|(_, peer)| is_lost(peer)).map(|(id, _)| id);
        lost.chain(self.core.revocations.culprits()).collect()
    }

    /// Deserts every peer, and leaves.
    pub fn fail(&mut self) {
        for id in self.core.peers.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            self.desert(id);
        }
        self.leave();
    }

    /// Cuts every link with no goodbye, so that peers see a failure, and fails every send.
    pub fn abort(&mut self) {
        let peers = self.core.peers.iter().map(|(id, peer)| (id, peer.has_link()));
        for (id, has_link) in peers.collect::<Vec<_>>() {
            if has_link {
                self.core.peers.entry(id).link = Link::Ending;
                self.transport.abort(id);
            } else {
                self.core.link_closed(id, Departure::Exited);
            }
        }
        self.leave();
    }

    /// After [`Engine::leave`], a peer that it is still waiting for.
    pub fn lingering_on(&self) -> Option<PeerId> {
        let lingers = |(_, peer): &(PeerId, &Peer)| peer.has_link() || peer.has_sends();
        self.core.peers.iter().find(lingers).map(|(id, _)| id)
    }

    /// Why the first abandoned send that failed did so.
    pub(crate) fn undelivered(&self) -> Option<Fault> {
        self.core.undelivered.clone()
    }
}

impl Core {
    pub(crate) fn link_opened(&mut self, id: PeerId, limits: Limits) {
        let peer = self.peers.entry(id);
        self.links += usize::from(!peer.has_link());
        self.notices.has_news = true;
        if matches!(peer.link, Link::Unused | Link::Dialling) {
            peer.link = Link::Open(limits);
            self.tell_revocations(id);
            self.top_up(id);
        } else {
            peer.link = Link::Condemned;
        }
        self.list_output(id);
    }

    /// Stops listening to a peer. Its sends and transfers fail once the link has let go of them.
    pub(crate) fn condemn(&mut self, id: PeerId, cause: Arc<str>) {
        self.peers.entry(id).link = Link::Condemned;
        self.list_output(id);
        self.depart(id, Departure::Failed(cause));
    }

    /// Gives up on a peer, whether or not it has a link.
    pub(crate) fn cut_off(&mut self, id: PeerId, cause: Arc<str>) {
        match self.peers.entry(id).has_link() {
            true => self.condemn(id, cause),
            false => self.link_closed(id, Departure::Failed(cause)),
        }
    }

    pub(crate) fn take_goodbye(&mut self, id: PeerId) {
        self.depart(id, Departure::Left);
        // It waits for its last sends, so store them if there is room, and let it go.
        for &message in self.peers.entry(id).incoming.values() {
            let held = &self.messages[message.0];
            if held.holder == Holder::Queue && held.open_terms() == Some(Terms::Large) {
                self.budget.unlist(message, held.len());
                self.budget.list(message, held.len(), Terms::Starved);
            }
        }
        self.list_output(id);
    }

    pub(crate) fn link_closed(&mut self, id: PeerId, departure: Departure) {
        let fault = self.depart(id, departure);
        let peer = self.peers.entry(id);
        self.links -= usize::from(peer.has_link());
        self.notices.has_news = true;
        // What arrived can still be received, so the names of its types stay.
        let remains = Peer {
            link: Link::Closed,
            departure: peer.departure.take(),
            reported: peer.reported.take(),
            tenure: peer.tenure,
            counters: peer.counters,
            is_listed: peer.is_listed,
            types_heard: mem::take(&mut peer.types_heard),
            ..Peer::default()
        };
        let Peer { window, announced, streams, incoming, .. } = mem::replace(peer, remains);
        self.refund(window.credit);
        for send in announced.into_values().chain(streams) {
            self.end_send(send, Err(fault.clone()));
        }
        for message in incoming.into_values() {
            self.conclude(message, Stage::Lost(fault.clone()));
        }
        // A dismissed guest is forgotten as it comes off the list.
        self.list_output(id);
    }

    /// Fails what waits for a peer to begin something. Only its first departure counts.
    fn depart(&mut self, id: PeerId, departure: Departure) -> Fault {
        let peer = self.peers.entry(id);
        let is_news = peer.departure.is_none();
        let departure = peer.departure.get_or_insert(departure).clone();
        let fault = Fault::Gone(id, departure.clone());
        for send in mem::take(&mut peer.backlog) {
            self.end_send(send, Err(fault.clone()));
        }
        self.reconsider(id);
        if !is_news {
            return fault;
        }
        self.end_dealings(id, &fault);
        tracing::debug!(peer = id.0, ?departure, "peer departed");
        self.rosters.raise_doubt();
        (self.rosters.has_departures, self.notices.has_news) = (true, true);
        for roster in self.rosters.groups.values_mut() {
            if id != self.config.me && roster.members.contains(&id) {
                roster.note(id, &departure);
            }
        }
        self.fail_hopeless_receives();
        fault
    }

    /// Takes back a loss whose receive from any rank was dropped unseen.
    pub(crate) fn report_again(&mut self, context: Context, fault: Fault) {
        if matches!(&fault, Fault::Gone(_, departure) if *departure != Departure::Left)
            && let Some(roster) = self.rosters.groups.get_mut(&context)
        {
            roster.unreported.push_front(fault);
            self.fail_hopeless_receives();
        }
    }

    fn fail_hopeless_receives(&mut self) {
        for (filter, receive) in self.posted.in_order() {
            if let Err(fault) = self.may_hear_from(&filter) {
                self.end_hopeless(receive, fault);
            }
        }
    }

    /// Whether a receive with no message should wait. An error about a loss counts as its report.
    pub(crate) fn may_hear_from(&mut self, filter: &Filter) -> Result<(), Fault> {
        if let Some(revocation) = self.revocations.covering(filter.context, filter.tag) {
            return Err(Fault::Revoked(revocation));
        }
        match filter.source {
            _ if self.shrinks.contains(filter.context) => Err(Fault::Shrinking),
            Some(source) => self.reach(source).map(drop),
            None if self.is_leaving => Err(Fault::Closed),
            None if !self.rosters.has_news_for(filter.context) => Ok(()),
            None => {
                let roster = self.rosters.groups.get_mut(&filter.context);
                Err(roster
                    .and_then(|roster| roster.unreported.pop_front())
                    .unwrap_or(Fault::AllGone))
            }
        }
    }
}
