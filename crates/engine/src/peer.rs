//! What the engine keeps for each peer.

use std::collections::VecDeque;

use pinwire_memory::Fingerprint;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::credit::{Allowance, Window};
use crate::guest::Tenure;
use crate::remote::Dealings;
use crate::transport::{Limits, StreamId};
use crate::wire::Control;
use crate::{Departure, MessageId, PeerId, SendId, SentType};

/// Totals of the traffic with one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Messages whose envelope has left.
    pub messages_sent: u64,
    /// Their payload bytes.
    pub bytes_sent: u64,
    /// Messages whose envelope has arrived.
    pub messages_received: u64,
    /// Their payload bytes.
    pub bytes_received: u64,
    /// How often a send had to queue for lack of room or credit on an open link.
    pub stalls: u64,
}

impl Counters {
    #[inline]
    pub(crate) fn sent(&mut self, len: usize) {
        self.messages_sent += 1;
        self.bytes_sent = self.bytes_sent.wrapping_add(len as u64);
    }

    #[inline]
    pub(crate) fn received(&mut self, len: usize) {
        self.messages_received += 1;
        self.bytes_received = self.bytes_received.wrapping_add(len as u64);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Link {
    #[default]
    Unused,
    Dialling,
    Open(Limits),
    /// The transport is yet to be told to abort it.
    Condemned,
    /// The transport was told to end it.
    Ending,
    Closed,
}

#[derive(Debug, Default)]
pub(crate) struct Peer {
    pub(crate) link: Link,
    pub(crate) departure: Option<Departure>,
    /// What was heard of its departure from elsewhere than its link.
    pub(crate) reported: Option<Departure>,
    pub(crate) tenure: Tenure,
    pub(crate) counters: Counters,
    /// Whether it is in the list of peers with output.
    pub(crate) is_listed: bool,
    pub(crate) was_told_goodbye: bool,
    /// Whether this engine has failed it, and says nothing more that could pass for a goodbye.
    pub(crate) is_deserted: bool,

    pub(crate) allowance: Allowance,
    pub(crate) control: VecDeque<Control>,
    /// Sends whose envelope has not left.
    pub(crate) backlog: VecDeque<SendId>,
    /// Sends that wait for the receiver's answer.
    pub(crate) announced: FxHashMap<StreamId, SendId>,
    /// Sends whose bytes are leaving, one at a time.
    pub(crate) streams: VecDeque<SendId>,
    pub(crate) streams_opened: u64,
    pub(crate) types_told: FxHashSet<Fingerprint>,
    /// Spares most sends a look into `types_told`.
    pub(crate) last_type_told: Option<Fingerprint>,

    pub(crate) window: Window,
    /// Announced messages that are not yet whole.
    pub(crate) incoming: FxHashMap<StreamId, MessageId>,
    /// Those of `incoming` to be read or pulled next.
    pub(crate) to_fetch: VecDeque<StreamId>,
    /// Whether its latest message was announced, as its next then often is.
    pub(crate) sends_in_bulk: bool,
    pub(crate) types_heard: FxHashMap<Fingerprint, SentType>,

    pub(crate) dealings: Dealings,
}

impl Peer {
    pub(crate) fn has_sends(&self) -> bool {
        !(self.backlog.is_empty() && self.announced.is_empty() && self.streams.is_empty())
            || self.dealings.is_busy()
    }

    pub(crate) fn has_link(&self) -> bool {
        matches!(self.link, Link::Open(_) | Link::Condemned | Link::Ending)
    }
}

/// Boxed, so that a peer that is never used costs one word.
#[derive(Debug, Default)]
pub(crate) struct Peers(Vec<Option<Box<Peer>>>);

impl Peers {
    #[inline]
    pub(crate) fn get(&self, id: PeerId) -> Option<&Peer> {
        self.0.get(id.index())?.as_deref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.0.get_mut(id.index())?.as_deref_mut()
    }

    #[inline(always)]
    pub(crate) fn entry(&mut self, id: PeerId) -> &mut Peer {
        if self.get(id).is_none() {
            return self.add(id);
        }
        self.0[id.index()].get_or_insert_default()
    }

    #[cold]
    fn add(&mut self, id: PeerId) -> &mut Peer {
        if self.0.len() <= id.index() {
            self.0.resize_with(id.index() + 1, || None);
        }
        self.0[id.index()].get_or_insert_default()
    }

    pub(crate) fn remove(&mut self, id: PeerId) {
        self.0[id.index()] = None;
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (PeerId, &Peer)> {
        (0..).zip(&self.0).filter_map(|(id, peer)| Some((PeerId(id), peer.as_deref()?)))
    }
}
