//! One engine, the requests that its program holds, and the model that it must agree with.

use std::collections::{BTreeSet, HashMap};
use std::mem;

use pinwire_engine::transport::{ReadId, StreamId};
use pinwire_engine::wire::{Control, Offer};
use pinwire_engine::{BudgetUse, Config, Context, Departure, Engine, MessageId, Op, PeerId};
use pinwire_sim::Port;

use super::ledger::Ledger;
use super::model::{Message, Model, Outcome, Turn};
use super::receiving::Receiving;
use super::sending::Sending;
use super::tap::{Carriage, Event, Tap};

pub(super) const GROUPS: [Context; 2] = [Context(0), Context(u64::MAX)];

pub(super) struct Rank {
    pub(super) engine: Engine<Tap>,
    pub(super) config: Config,
    pub(super) model: Model,
    pub(super) sends: Vec<Sending>,
    pub(super) receives: Vec<Receiving>,
    pub(super) claims: Vec<(MessageId, Turn)>,
    transfers: Vec<Transfer>,
    /// Indexes `transfers`.
    reads: HashMap<ReadId, usize>,
    links: BTreeSet<PeerId>,
    /// Peers that were declared gone, and whose frames no longer count.
    ignored: BTreeSet<PeerId>,
}

/// The bytes of a message that were not in its first frame.
struct Transfer {
    source: PeerId,
    offer: Offer,
    message: Turn,
    missing: usize,
    is_fetched: bool,
}

impl Rank {
    pub(super) fn new(port: Port, config: Config) -> Self {
        let members: Vec<_> = (0..config.expected_peers as u32).map(PeerId).collect();
        let mut engine = Engine::new(Tap { port, events: Vec::new() }, config.clone());
        GROUPS.iter().for_each(|&group| engine.open_group(group, members.clone().into()));
        let others = members.into_iter().filter(|&peer| peer != config.me).collect();
        let model = Model::new(others, &GROUPS, config.receive_limit);
        let (sends, receives, claims, transfers, reads, links, ignored) = Default::default();
        Self { engine, config, model, sends, receives, claims, transfers, reads, links, ignored }
    }

    /// Tells the model what has passed the tap.
    pub(super) fn catch_up(&mut self, ledger: &mut Ledger) {
        for event in self.take_events() {
            self.apply(event, ledger);
        }
    }

    pub(super) fn take_events(&mut self) -> Vec<Event> {
        mem::take(&mut self.engine.transport().events)
    }

    /// Holds the engine to the model. Called after every call of the engine.
    pub(super) fn audit(&mut self, ledger: &mut Ledger) {
        self.catch_up(ledger);
        while let Some(peer) = self.engine.next_dial() {
            self.engine.transport().port.fabric().connect(self.config.me, peer);
        }
        for message in self.model.messages.iter().filter(|message| message.was_matched) {
            ledger.entries[message.letter].was_matched = true;
        }
        for receive in &self.receives {
            let expected = self.model.outcome(receive.turn);
            let has_ended = self.engine.has_ended(Op::Receive(receive.id));
            assert_eq!(has_ended, expected.is_some(), "the model has {expected:?} for {receive:?}");
        }
        for send in &mut self.sends {
            send.audit(&self.engine, ledger);
        }
        for peer in (0..self.config.expected_peers as u32).map(PeerId) {
            let departure = self.engine.departure(peer);
            assert_eq!(departure.is_some(), self.model.departed.contains(&peer), "{departure:?}");
        }
        assert_eq!(self.engine.holdings()[1], self.receives.len(), "a receive leaked");
        let budget @ BudgetUse { free, granted, stored } = self.engine.budget_use();
        assert_eq!(free + granted + stored, self.config.budget, "credit leaked: {budget:?}");
    }

    /// Passes on word from outside the link that a peer has gone.
    pub(super) fn hear_of(&mut self, peer: PeerId, departure: Departure, ledger: &mut Ledger) {
        self.engine.peer_gone(peer, departure.clone());
        self.catch_up(ledger);
        let has_link = self.links.contains(&peer);
        if !has_link || matches!(departure, Departure::Failed(_)) {
            self.ignored.insert(peer);
            self.model.depart(peer, departure != Departure::Left);
        }
    }

    pub(super) fn apply(&mut self, event: Event, ledger: &mut Ledger) {
        match event {
            Event::Sent(to, envelope) => ledger.left(self.config.me, to, envelope),
            Event::Opened(peer) => _ = self.links.insert(peer),
            Event::Closed(peer) => {
                self.links.remove(&peer);
                self.model.disconnect(peer);
            }
            Event::Arrived(peer, ..) | Event::Control(peer, _) if self.ignored.contains(&peer) => {}
            Event::Arrived(source, envelope, carriage) => {
                assert!(!self.model.departed.contains(&source), "a message follows a goodbye");
                let message = self.model.messages.len();
                let mut fate = Some(Outcome::Message(message));
                if let Carriage::Later(offer) = carriage {
                    let missing = envelope.len;
                    self.transfers.push(Transfer {
                        source,
                        offer,
                        message,
                        missing,
                        is_fetched: false,
                    });
                    fate = None;
                }
                let letter = ledger.arrived(source, self.config.me, envelope);
                let (is_gift, was_matched) = (carriage == Carriage::Gift, false);
                self.model.messages.push(Message {
                    letter,
                    source,
                    envelope,
                    fate,
                    is_gift,
                    was_matched,
                });
                self.model.offer(message);
            }
            Event::Control(peer, Control::Goodbye) => self.model.depart(peer, false),
            Event::Control(peer, Control::Withdraw(stream)) => {
                let transfer = self.transfer(peer, stream).map(|index| &self.transfers[index]);
                if let Some(&Transfer { message, is_fetched: false, .. }) = transfer {
                    self.model.withdraw(message);
                }
            }
            Event::Control(peer, Control::Empty(stream)) => {
                self.land(self.transfer(peer, stream), 0)
            }
            Event::Control(..) => {}
            Event::Landed(peer, stream, len) => self.land(self.transfer(peer, stream), len),
            Event::ReadTried(peer, key, read) => {
                let is_it = |transfer: &Transfer| {
                    (transfer.source, transfer.offer.key) == (peer, Some(key))
                };
                let index = self.transfers.iter().rposition(is_it).expect("the key was offered");
                self.transfers[index].is_fetched = true;
                self.reads.insert(read, index);
            }
            Event::ReadSucceeded(read) => {
                let index = self.reads[&read];
                self.land(Some(index), self.transfers[index].missing);
            }
        }
    }

    fn transfer(&self, peer: PeerId, stream: StreamId) -> Option<usize> {
        self.transfers
            .iter()
            .position(|transfer| (transfer.source, transfer.offer.stream) == (peer, stream))
    }

    fn land(&mut self, transfer: Option<usize>, len: usize) {
        let Some(Transfer { message, missing, .. }) =
            transfer.map(|index| &mut self.transfers[index])
        else {
            return;
        };
        *missing -= len;
        if *missing == 0 {
            self.model.messages[*message].fate.get_or_insert(Outcome::Message(*message));
        }
    }
}
