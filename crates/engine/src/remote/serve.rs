//! Accesses as frames: sending requests, serving them, and taking the answers.

use std::ops::Range;

use pinwire_memory::{Payload, RegionId, Words};

use super::{AccessId, RemoteFrame, Verb, piece_len};
use crate::engine::Core;
use crate::output::STREAM_TURN;
use crate::transport::{Limits, Transport, Urgency};
use crate::{Engine, PeerId};

/// Frames that a peer is owed.
#[derive(Debug)]
pub(super) enum Duty {
    Request(RegionId, AccessId),
    /// The rest of an answer, which is read as it leaves.
    Bytes(Words, Range<usize>),
    Word(u64),
    Release(RegionId, Option<RegionId>),
}

impl Duty {
    pub(super) fn access(self) -> Option<AccessId> {
        if let Self::Request(_, id) = self { Some(id) } else { None }
    }
}

impl<T: Transport> Engine<T> {
    /// Says whether all that the peer is owed has left.
    #[inline]
    pub(crate) fn do_duties(&mut self, id: PeerId, limits: Limits, moved: &mut bool) -> bool {
        let mut turn = 0;
        while !self.core.peers.entry(id).dealings.duties.is_empty() {
            if turn >= STREAM_TURN || !self.send_duty(id, limits.frame) {
                return false;
            }
            (turn, *moved) = (turn + limits.frame, true);
        }
        true
    }

    /// Sends the next frame of the first duty. Says whether there was room.
    fn send_duty(&mut self, id: PeerId, most: usize) -> bool {
        let Self { transport, core } = self;
        let mut send = |frame: RemoteFrame<'_>| {
            let (header, payload) = frame.encode();
            transport.send(id, &header, payload, Urgency::Soon)
        };
        let dealings = &mut core.peers.entry(id).dealings;
        let Some(duty) = dealings.duties.front_mut() else { return true };
        let (is_sent, is_last) = match duty {
            Duty::Word(word) => (send(RemoteFrame::Word(*word)), true),
            Duty::Release(window, own) => (send(RemoteFrame::Release(*window, *own)), true),
            Duty::Bytes(words, rest) => {
                let piece = &mut core.remote.scratch;
                piece.resize(piece_len(rest.start, rest.len(), most), 0);
                words.read(rest.start, piece);
                let is_sent = send(RemoteFrame::Bytes(piece));
                rest.start += if is_sent { piece.len() } else { 0 };
                (is_sent, rest.start == rest.end)
            }
            Duty::Request(window, access) => {
                let pending = &mut core.remote.accesses[access.0];
                let offset = pending.site.offset + pending.carried;
                let rest = &pending.data[pending.carried..];
                match pending.verb {
                    Verb::Get => (send(RemoteFrame::Get(*window, offset, rest.len())), true),
                    Verb::Atomic(atomic) => {
                        (send(RemoteFrame::Atomic(*window, offset, atomic)), true)
                    }
                    Verb::Put => {
                        let len = piece_len(offset, rest.len(), most);
                        let is_sent = send(RemoteFrame::Put(*window, offset, &rest[..len]));
                        pending.carried += if is_sent { len } else { 0 };
                        (is_sent, pending.carried == pending.data.len())
                    }
                }
            }
        };
        if is_sent
            && is_last
            && let Some(access) = dealings.duties.pop_front().and_then(Duty::access)
        {
            match core.remote.accesses[access.0].verb {
                Verb::Put => core.end_access(access, Ok(0)),
                Verb::Get | Verb::Atomic(_) => dealings.unanswered.push_back(access),
            }
        }
        is_sent
    }
}

impl Core {
    pub(super) fn assign(&mut self, id: PeerId, duty: Duty) {
        let peer = self.peers.entry(id);
        if peer.departure.is_none() && !peer.was_told_goodbye {
            peer.dealings.duties.push_back(duty);
            self.list_output(id);
        }
    }

    /// A goodbye waits for the duties, so a peer that kept asking would put it off for ever. The
    /// goodbye fails whatever goes unanswered.
    fn answer(&mut self, id: PeerId, duty: Duty) {
        if !self.is_leaving_peer(id) {
            self.assign(id, duty);
        }
    }

    /// Returns `None` if no sound peer would have sent the frame.
    pub(crate) fn serve(&mut self, peer: PeerId, frame: RemoteFrame<'_>) -> Option<()> {
        match frame {
            RemoteFrame::Put(window, offset, bytes) => {
                self.window_for(peer, window, offset, bytes.len())?.write(offset, bytes);
            }
            RemoteFrame::Get(window, offset, len) => {
                let words = self.window_for(peer, window, offset, len)?.clone();
                self.answer(peer, Duty::Bytes(words, offset..offset + len));
            }
            RemoteFrame::Atomic(window, offset, atomic) => {
                let words = self.window_for(peer, window, offset, 8).filter(|_| offset % 8 == 0)?;
                let old = atomic.apply(&words.words()[offset / 8]);
                self.answer(peer, Duty::Word(old));
            }
            RemoteFrame::Bytes(bytes) => self.take_bytes(peer, bytes)?,
            RemoteFrame::Word(old) => {
                let unanswered = &mut self.peers.entry(peer).dealings.unanswered;
                unanswered.front().filter(|id| self.remote.accesses[id.0].verb != Verb::Get)?;
                let id = unanswered.pop_front()?;
                self.end_access(id, Ok(old));
            }
            RemoteFrame::Release(window, theirs) => {
                // If making a window failed part-way, only some ranks opened it. They must not wait
                // for the others.
                if let (false, Some(theirs)) = (self.take_release(peer, window), theirs) {
                    self.answer(peer, Duty::Release(theirs, None));
                }
            }
        }
        Some(())
    }

    fn take_bytes(&mut self, peer: PeerId, bytes: &[u8]) -> Option<()> {
        let unanswered = &mut self.peers.entry(peer).dealings.unanswered;
        let id = *unanswered.front()?;
        let pending = &mut self.remote.accesses[id.0];
        let (Verb::Get, Payload::Owned(into)) = (pending.verb, &mut pending.data) else {
            return None;
        };
        into[pending.carried..].get_mut(..bytes.len())?.copy_from_slice(bytes);
        pending.carried += bytes.len();
        if pending.carried == into.len() {
            unanswered.pop_front();
            self.end_access(id, Ok(0));
        }
        Some(())
    }
}
