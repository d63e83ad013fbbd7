//! The frames that engines exchange.
//!
//! A header's first word holds the kind in its low byte and a message's tag in its high half. The
//! other three hold a message's context, fingerprint and length, or a control frame's arguments.
//!
//! The parser is public so that the simulator can follow a conversation.

use pinwire_memory::Fingerprint;

use crate::remote::RemoteFrame;
pub use crate::shrink::Word;
use crate::transport::{Header, Limits, RemoteKey, StreamId};
use crate::{Context, Envelope, PeerId, Revocation, Tag};

const WHOLE: u8 = 1;
const EAGER: u8 = 2;
const STARVED: u8 = 3;
const LARGE: u8 = 4;
const SYNCHRONOUS: u8 = 5;
const TYPE_NAME: u8 = 6;
const CREDIT: u8 = 7;
const PULL: u8 = 8;
const DONE: u8 = 9;
const REFUSE: u8 = 10;
const WITHDRAW: u8 = 11;
const WITHDRAWN: u8 = 12;
const GOODBYE: u8 = 13;
const EMPTY: u8 = 14;
const REVOKE: u8 = 15;
const SHRINKING: u8 = 30;
const SHRINK: u8 = 31;

#[derive(Debug, PartialEq)]
pub enum Frame<'a> {
    /// A message with all its bytes.
    Whole(Envelope),
    /// A message whose bytes come separately.
    Announce(Envelope, Offer),
    /// Comes before a peer's first message of each type.
    TypeName {
        fingerprint: Fingerprint,
        size: usize,
        name: &'a [u8],
    },
    Control(Control),
    Remote(RemoteFrame<'a>),
}

/// How an announced message's bytes are to be had.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Offer {
    pub stream: StreamId,
    pub terms: Terms,
    pub key: Option<RemoteKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Terms {
    /// The bytes are paid for and follow unasked.
    Eager = EAGER,
    /// The sender lacked credit. The receiver fetches the bytes as soon as it has room.
    Starved = STARVED,
    /// The receiver fetches the bytes on a match, or to break a deadlock.
    Large = LARGE,
    /// The receiver fetches the bytes on a match only.
    Synchronous = SYNCHRONOUS,
}

/// Frames that never wait for credit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Control {
    /// More credit, and a promise to write again once the sender has less than `low_water`.
    Credit { amount: usize, low_water: usize },
    /// Stream the bytes.
    Pull(StreamId),
    /// Answers a pull of no bytes, so that the receiver knows the message was not withdrawn.
    Empty(StreamId),
    /// The receiver has read the bytes, or does not want them.
    Done(StreamId),
    /// The receiver is leaving without the message.
    Refuse(StreamId),
    /// The sender takes an announcement back: for good, unless it exposed the bytes.
    Withdraw(StreamId),
    /// The receiver agrees never to read those exposed bytes.
    Withdrawn(StreamId),
    /// These messages will not come, and are not wanted.
    Revoke(Revocation),
    /// No message follows, and none is wanted.
    Goodbye,
    /// The receiver will not take the message, since its group is revoked.
    Shrinking(StreamId),
    /// Part of the agreement on a group's survivors.
    Shrink(Context, Word),
}

#[inline]
pub(crate) fn whole(envelope: &Envelope) -> Header {
    message_header(WHOLE, envelope)
}

/// The envelope, if this header opens a [`Frame::Whole`] of `len` bytes.
#[inline]
pub(crate) fn as_whole(header: &Header, len: usize) -> Option<Envelope> {
    envelope(header).filter(|envelope| header[0] as u8 == WHOLE && envelope.len == len)
}

/// The header, and the payload with its length.
pub(crate) fn announce(envelope: &Envelope, offer: &Offer) -> (Header, [u8; 32], usize) {
    let [a, b, c] = offer.key.unwrap_or_default();
    let payload = bytemuck::cast([offer.stream.0, a, b, c]);
    (message_header(offer.terms as u8, envelope), payload, if offer.key.is_some() { 32 } else { 8 })
}

pub(crate) fn type_name(fingerprint: Fingerprint, size: usize, name: &str) -> (Header, &[u8]) {
    let header = [TYPE_NAME.into(), fingerprint.0, size as u64, 0];
    (header, &name.as_bytes()[..name.len().min(Limits::MIN_FRAME)])
}

pub(crate) fn control(control: Control) -> Header {
    let (kind, first, second) = match control {
        Control::Credit { amount, low_water } => (CREDIT, amount as u64, low_water as u64),
        Control::Pull(stream) => (PULL, stream.0, 0),
        Control::Empty(stream) => (EMPTY, stream.0, 0),
        Control::Done(stream) => (DONE, stream.0, 0),
        Control::Refuse(stream) => (REFUSE, stream.0, 0),
        Control::Withdraw(stream) => (WITHDRAW, stream.0, 0),
        Control::Withdrawn(stream) => (WITHDRAWN, stream.0, 0),
        Control::Goodbye => (GOODBYE, 0, 0),
        Control::Revoke(Revocation { context, first, culprit, reason }) => {
            let first = u64::from(REVOKE) | u64::from(first.0) << 32;
            return [first, context.0, culprit.0.into(), reason.into()];
        }
        Control::Shrinking(stream) => (SHRINKING, stream.0, 0),
        Control::Shrink(context, word) => {
            let (verb, first, second) = word.encode();
            return [u64::from(SHRINK) | u64::from(verb) << 8, context.0, first, second];
        }
    };
    [kind.into(), first, second, 0]
}

pub fn parse<'a>(header: &Header, payload: &'a [u8]) -> Option<Frame<'a>> {
    let stream = StreamId(header[1]);
    let size = |word: u64| usize::try_from(word).ok();
    let announced = |terms| Some(Frame::Announce(envelope(header)?, offer(terms, payload)?));
    let control = match header[0] as u8 {
        WHOLE => return as_whole(header, payload.len()).map(Frame::Whole),
        EAGER => return announced(Terms::Eager),
        STARVED => return announced(Terms::Starved),
        LARGE => return announced(Terms::Large),
        SYNCHRONOUS => return announced(Terms::Synchronous),
        TYPE_NAME if payload.len() <= Limits::MIN_FRAME => {
            let size = size(header[2]).filter(|&size| size > 0)?;
            let fingerprint = Fingerprint(header[1]);
            return Some(Frame::TypeName { fingerprint, size, name: payload });
        }
        CREDIT => Control::Credit { amount: size(header[1])?, low_water: size(header[2])? },
        PULL => Control::Pull(stream),
        EMPTY => Control::Empty(stream),
        DONE => Control::Done(stream),
        REFUSE => Control::Refuse(stream),
        WITHDRAW => Control::Withdraw(stream),
        WITHDRAWN => Control::Withdrawn(stream),
        GOODBYE => Control::Goodbye,
        REVOKE => Control::Revoke(Revocation {
            context: Context(header[1]),
            first: Tag((header[0] >> 32) as u32),
            culprit: PeerId(header[2].try_into().ok()?),
            reason: header[3].try_into().ok()?,
        }),
        SHRINKING => Control::Shrinking(stream),
        SHRINK => {
            let word = Word::decode((header[0] >> 8) as u8, header[2], header[3])?;
            Control::Shrink(Context(header[1]), word)
        }
        _ => return RemoteFrame::parse(header, payload).map(Frame::Remote),
    };
    Some(Frame::Control(control))
}

#[inline]
fn message_header(kind: u8, envelope: &Envelope) -> Header {
    let first = u64::from(kind) | u64::from(envelope.tag.0) << 32;
    [first, envelope.context.0, envelope.fingerprint.0, envelope.len as u64]
}

#[inline]
pub(crate) fn tag(header: &Header) -> Tag {
    Tag((header[0] >> 32) as u32)
}

#[inline]
fn envelope(header: &Header) -> Option<Envelope> {
    Some(Envelope {
        context: Context(header[1]),
        tag: tag(header),
        fingerprint: Fingerprint(header[2]),
        // No slice is longer, and sums of such lengths with small overheads cannot overflow.
        len: isize::try_from(header[3]).ok()?.cast_unsigned(),
    })
}

fn offer(terms: Terms, payload: &[u8]) -> Option<Offer> {
    let (stream, key) = payload.split_first_chunk()?;
    let key = match key {
        [] => None,
        _ if terms == Terms::Eager => return None,
        key => Some(bytemuck::try_pod_read_unaligned(key).ok()?),
    };
    Some(Offer { stream: StreamId(u64::from_ne_bytes(*stream)), terms, key })
}
