//! A sink that keeps what it is told, and fails on a report that is out of turn.

use std::collections::{BTreeMap, HashMap};
use std::io;

use pinwire_engine::transport::{Header, Limits, PeerId, ReadId, Sink, StreamId};
use pinwire_memory::Span;

#[derive(Default)]
pub(super) struct Recorder {
    pub(super) links: BTreeMap<PeerId, Record>,
    pub(super) reads: Vec<(ReadId, Span, bool)>,
    /// How many more frames a waiting caller needs, if there is one.
    awaited: Option<usize>,
}

/// What has come from one peer.
pub(super) struct Record {
    pub(super) limits: Limits,
    pub(super) frames: Vec<Frame>,
    pub(super) landings: HashMap<StreamId, Landing>,
    pub(super) streamed: usize,
    pub(super) end: Option<Option<io::Error>>,
    /// How many reads had ended when the link did.
    pub(super) reads_at_end: usize,
}

pub(super) struct Frame {
    pub(super) header: Header,
    pub(super) payload: Span,
    pub(super) is_gift: bool,
    /// How many stream bytes had landed before it.
    pub(super) after: usize,
}

pub(super) struct Landing {
    pub(super) bytes: Vec<u8>,
    pub(super) filled: usize,
}

impl Recorder {
    pub(super) fn satisfy_after_one_more(&mut self) {
        self.awaited = Some(1);
    }

    fn open_link(&mut self, peer: PeerId) -> &mut Record {
        let record = self.links.get_mut(&peer).expect("a link is opened before anything else");
        assert!(record.end.is_none(), "{peer:?} was heard of after its link closed");
        record
    }

    fn keep(&mut self, peer: PeerId, header: &Header, payload: Span, is_gift: bool) {
        self.awaited = self.awaited.map(|frames| frames.saturating_sub(1));
        let record = self.open_link(peer);
        record.frames.push(Frame { header: *header, payload, is_gift, after: record.streamed });
    }
}

impl Sink for Recorder {
    fn opened(&mut self, peer: PeerId, limits: Limits) {
        assert!(Limits::MIN_FRAME <= limits.frame && limits.frame <= limits.eager, "{limits:?}");
        let (frames, landings) = Default::default();
        let record = Record { limits, frames, landings, streamed: 0, end: None, reads_at_end: 0 };
        assert!(self.links.insert(peer, record).is_none(), "{peer:?} was opened twice");
    }

    fn frame(&mut self, peer: PeerId, header: &Header, payload: &[u8]) {
        self.keep(peer, header, payload.to_vec().into(), false);
    }

    fn gift(&mut self, peer: PeerId, header: &Header, gift: Span) {
        self.keep(peer, header, gift, true);
    }

    fn landing(&mut self, peer: PeerId, stream: StreamId) -> &mut [u8] {
        let Some(landing) = self.open_link(peer).landings.get_mut(&stream) else { return &mut [] };
        // Short landings move every time, which catches a transport that keeps an address.
        if landing.bytes.len() <= 100_000 {
            landing.bytes = landing.bytes.clone();
        }
        &mut landing.bytes[landing.filled..]
    }

    fn landed(&mut self, peer: PeerId, stream: StreamId, len: usize) {
        let record = self.open_link(peer);
        record.streamed += len;
        if len > 0 {
            let landing = record.landings.get_mut(&stream).expect("the stream is wanted");
            landing.filled += len;
            assert!(landing.filled <= landing.bytes.len(), "more landed than there was room for");
        }
    }

    fn read_ended(&mut self, read: ReadId, into: Span, succeeded: bool) {
        assert!(self.reads.iter().all(|ended| ended.0 != read), "{read:?} ended twice");
        self.reads.push((read, into, succeeded));
    }

    fn closed(&mut self, peer: PeerId, cause: Option<io::Error>) {
        let reads = self.reads.len();
        let record = self.open_link(peer);
        (record.end, record.reads_at_end) = (Some(cause), reads);
    }

    fn is_satisfied(&self) -> bool {
        self.awaited == Some(0)
    }
}
