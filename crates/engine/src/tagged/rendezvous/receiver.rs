//! The receiver's half: from an announcement until the sender needs no more answers.

use std::collections::{BTreeSet, VecDeque};

use pinwire_memory::Span;
use rustc_hash::FxHashMap;

use crate::fault::Fault;
use crate::links::Links;
use crate::tables::{PerPeer, Trim};
use crate::tagged::messages::{Holder, Message, MessageId, Messages, Stage};
use crate::transport::{Bulk, PeerId, ReadId, StreamId};
use crate::wire::{Answer, Control, Extent, Offer, Terms};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// Nobody has asked for the bytes.
    Offered,
    ToFetch,
    /// They are on their way, or a synchronous message's have come.
    Fetched,
}

#[derive(Debug)]
struct Transfer {
    message: MessageId,
    stream: StreamId,
    terms: Terms,
    was_exposed: bool,
    /// The exposed bytes that are yet to be read, last first.
    unread: Vec<Extent>,
    /// The length of the latest read.
    reading: usize,
    /// The sender is to be told when that read has ended.
    is_concealing: bool,
    step: Step,
}

impl Transfer {
    /// Whether the send can end only by an answer.
    fn is_awaited(&self) -> bool {
        self.step != Step::Fetched || self.terms == Terms::Synchronous
    }
}

#[derive(Debug, Default)]
struct Peer {
    open: FxHashMap<StreamId, Transfer>,
    to_fetch: VecDeque<StreamId>,
    landed: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Transfers {
    peers: PerPeer<Peer>,
    /// Offered messages that wait for a receive, by length: those to store as soon as they fit.
    starved: BTreeSet<(usize, MessageId)>,
    /// And those to store only while this rank is itself stuck in a send.
    large: BTreeSet<(usize, MessageId)>,
    reads: usize,
}

impl Transfers {
    pub(crate) fn is_open(&self, source: PeerId, stream: StreamId) -> bool {
        self.message(source, stream).is_some()
    }

    pub(crate) fn message(&self, source: PeerId, stream: StreamId) -> Option<MessageId> {
        Some(self.peers.get(source)?.open.get(&stream)?.message)
    }

    pub(crate) fn open(&mut self, (id, message): (MessageId, &mut Message), offer: Offer) {
        let Offer { stream, terms, extents: mut unread } = offer;
        unread.reverse();
        let step = if terms == Terms::Eager { Step::Fetched } else { Step::Offered };
        let (was_exposed, reading, is_concealing) = (!unread.is_empty(), 0, false);
        let transfer = Transfer {
            message: id,
            stream,
            terms,
            was_exposed,
            unread,
            reading,
            is_concealing,
            step,
        };
        self.peers.entry(message.arrived.source).open.insert(stream, transfer);
        message.stream = Some(stream);
    }

    /// Whether nobody has asked for a message's bytes.
    pub(crate) fn is_offered(&self, message: &Message) -> bool {
        self.of(message).is_some_and(|transfer| transfer.step == Step::Offered)
    }

    /// Whether the sender can still take a message back without asking.
    pub(crate) fn may_be_withdrawn(&self, message: &Message) -> bool {
        self.of(message).is_some_and(|it| it.terms != Terms::Eager && !it.was_exposed)
    }

    /// Notes that a message waits for a receive. `is_urgent` makes even a large one worth storing.
    pub(crate) fn list(&mut self, (id, message): (MessageId, &Message), is_urgent: bool) {
        let offered = self.of(message).filter(|transfer| transfer.step == Step::Offered);
        match offered.map(|transfer| transfer.terms) {
            Some(Terms::Large) if !is_urgent => self.large.insert((message.len(), id)),
            Some(Terms::Large | Terms::Starved) => self.starved.insert((message.len(), id)),
            _ => false,
        };
    }

    pub(crate) fn unlist(&mut self, (id, message): (MessageId, &Message)) {
        if message.stream.is_some() {
            self.starved.remove(&(message.len(), id));
            self.large.remove(&(message.len(), id));
        }
    }

    /// The shortest message of each list that is worth storing now, with its length.
    #[inline]
    pub(crate) fn to_store(&self, is_stuck: bool) -> impl Iterator<Item = &(usize, MessageId)> {
        self.starved.first().into_iter().chain(is_stuck.then(|| self.large.first()).flatten())
    }

    #[inline]
    pub(crate) fn has_any_to_store(&self, is_stuck: bool) -> bool {
        !self.starved.is_empty() | (is_stuck & !self.large.is_empty())
    }

    pub(crate) fn messages_from(&self, source: PeerId) -> Vec<MessageId> {
        let transfers = self.peers.get(source).into_iter().flat_map(|peer| peer.open.values());
        transfers.map(|transfer| transfer.message).collect()
    }

    /// Has the bytes of a message sent to its space, unless they have been asked for.
    pub(crate) fn ask_for(&mut self, message: &Message, links: &mut Links) {
        let (source, Some(stream)) = (message.arrived.source, message.stream) else { return };
        let peer = self.peers.entry(source);
        if let Some(transfer) = peer.open.get_mut(&stream).filter(|it| it.step == Step::Offered) {
            transfer.step = Step::ToFetch;
            peer.to_fetch.push_back(stream);
            links.list(source);
        }
    }

    /// Reads the bytes that were asked for, or else pulls them. Says whether there were any.
    pub(crate) fn fetch(
        &mut self,
        messages: &mut Messages,
        links: &mut Links,
        transport: &mut impl Bulk,
        source: PeerId,
    ) -> bool {
        let Some(peer) = self.peers.get_mut(source) else { return false };
        let has_any = !peer.to_fetch.is_empty();
        while let Some(stream) = peer.to_fetch.pop_front() {
            let is_due = |transfer: &&mut Transfer| transfer.step == Step::ToFetch;
            let Some(transfer) = peer.open.get_mut(&stream).filter(is_due) else { continue };
            transfer.step = Step::Fetched;
            let (read, message) = (ReadId(transfer.message.0), messages.get_mut(transfer.message));
            if let Some(Extent { key, len }) = transfer.unread.pop() {
                transfer.reading = len as usize;
                let into = message.begin_read();
                let Err(into) = transport.read(source, read, key, transfer.reading, into) else {
                    self.reads += 1;
                    continue;
                };
                message.end_read(into);
            }
            message.rewind();
            links.tell(source, Control::Answer(stream, Answer::Pull));
        }
        has_any
    }

    #[inline]
    pub(crate) fn is_reading(&self) -> bool {
        self.reads > 0
    }

    /// Returns the message if it is now whole. After a failure it waits for its link to close.
    pub(crate) fn end_read(
        &mut self,
        messages: &mut Messages,
        links: &mut Links,
        (read, into, succeeded): (ReadId, Span, bool),
    ) -> Option<MessageId> {
        let id = MessageId(read.0);
        let message = messages.get_mut(id);
        self.reads -= 1;
        message.end_read(into);
        let (source, stream) = (message.arrived.source, message.stream.filter(|_| succeeded)?);
        let len = self.of(message)?.reading;
        let whole = self.count_landed(messages, (source, stream), len);
        let peer = self.peers.entry(source);
        let Some(transfer) = peer.open.get_mut(&stream) else {
            links.tell(source, Control::Answer(stream, Answer::Done));
            return whole;
        };
        if transfer.is_concealing {
            links.tell(source, Control::Answer(stream, Answer::Concealed));
        }
        if whole.is_none() {
            transfer.step = Step::ToFetch;
            peer.to_fetch.push_back(stream);
            links.list(source);
        }
        whole
    }

    /// Reads no more of a message where it was exposed. If it is unknown, its last answer is on its way.
    pub(crate) fn conceal(
        &mut self,
        messages: &Messages,
        links: &mut Links,
        (source, stream): (PeerId, StreamId),
    ) {
        let Some(transfer) = self.peers.entry(source).open.get_mut(&stream) else { return };
        transfer.unread.clear();
        transfer.is_concealing = matches!(messages.get(transfer.message).stage(), Stage::Reading);
        if !transfer.is_concealing {
            links.tell(source, Control::Answer(stream, Answer::Concealed));
        }
    }

    /// The message that a stream's bytes are for, if it wants them.
    pub(crate) fn streaming(
        &self,
        messages: &Messages,
        from: (PeerId, StreamId),
    ) -> Option<MessageId> {
        let transfer = self.peers.get(from.0)?.open.get(&from.1)?;
        let is_coming = matches!(messages.get(transfer.message).stage(), Stage::Coming);
        (transfer.step == Step::Fetched && is_coming).then_some(transfer.message)
    }

    /// Returns the message if it is now whole.
    pub(crate) fn count_landed(
        &mut self,
        messages: &mut Messages,
        from: (PeerId, StreamId),
        len: usize,
    ) -> Option<MessageId> {
        let id = self.streaming(messages, from)?;
        let (peer, message) = (self.peers.entry(from.0), messages.get_mut(id));
        peer.landed = peer.landed.wrapping_add(len as u64);
        message.count_landed(len).then_some(())?;
        if self.of(message).is_some_and(|transfer| !transfer.is_awaited()) {
            self.close((id, message));
        }
        Some(id)
    }

    /// Grows while bytes come from a peer.
    pub(crate) fn landed_from(&self, source: PeerId) -> u64 {
        self.peers.get(source).map_or(0, |peer| peer.landed)
    }

    /// Says whether a message that is recalled can be let go, and tells its sender if not.
    pub(crate) fn take_recall(&self, message: &Message, links: &mut Links) -> bool {
        let is_free = matches!(message.holder, Holder::Queue | Holder::Claim)
            && !matches!(message.stage(), Stage::Reading);
        let agrees = is_free && self.of(message).is_some_and(Transfer::is_awaited);
        if let Some(stream) = message.stream {
            let answer = if agrees { Answer::Withdrawn } else { Answer::Kept };
            links.tell(message.arrived.source, Control::Answer(stream, answer));
        }
        agrees
    }

    /// Gives the sender its last word on a message, if it waits for one.
    #[inline]
    pub(crate) fn answer(
        &mut self,
        it: (MessageId, &mut Message),
        answer: Answer,
        links: &mut Links,
    ) {
        let source = it.1.arrived.source;
        if let Some(transfer) = self.close(it).filter(Transfer::is_awaited) {
            links.tell(source, Control::Answer(transfer.stream, answer));
        }
    }

    /// Ends a transfer with no word to the sender. Its bytes are lost unless all have come.
    pub(crate) fn break_off(&mut self, messages: &mut Messages, id: MessageId, fault: Fault) {
        self.close((id, messages.get_mut(id)));
        let is_withdrawn = matches!(fault, Fault::Withdrawn(_));
        if is_withdrawn || !matches!(messages.get(id).stage(), Stage::Whole) {
            messages.lose(id, fault);
        }
    }

    pub(crate) fn forget(&mut self, peer: PeerId) {
        self.peers.remove(peer);
    }

    pub(crate) fn trim(&mut self) {
        for peer in self.peers.values_mut() {
            peer.open.trim();
            peer.to_fetch.trim();
        }
    }

    #[inline]
    fn close(&mut self, (id, message): (MessageId, &mut Message)) -> Option<Transfer> {
        self.unlist((id, message));
        let stream = message.stream.take()?;
        self.peers.entry(message.arrived.source).open.remove(&stream)
    }

    fn of(&self, message: &Message) -> Option<&Transfer> {
        self.peers.get(message.arrived.source)?.open.get(&message.stream?)
    }
}
