//! What a message says about itself, and what a receive asks for.

use pinwire_memory::{Fingerprint, TypeInfo};

use crate::PeerId;

/// Keeps one group's traffic apart from every other's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context(pub u64);

/// The program's label for a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tag(pub u32);

/// Where a message goes, and as what.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    /// The receiver.
    pub peer: PeerId,
    /// The group.
    pub context: Context,
    /// The label.
    pub tag: Tag,
    /// The type of the elements.
    pub element: &'static TypeInfo,
}

impl Address {
    #[inline]
    pub(crate) fn envelope(&self, len: usize) -> Envelope {
        let fingerprint = self.element.fingerprint;
        Envelope { context: self.context, tag: self.tag, fingerprint, len }
    }
}

/// The part of a message that is matched and checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The group.
    pub context: Context,
    /// The label.
    pub tag: Tag,
    /// The type of the elements.
    pub fingerprint: Fingerprint,
    /// The payload's size in bytes.
    pub len: usize,
}

/// An envelope that has reached its receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrived {
    /// The sender.
    pub source: PeerId,
    /// What it sent.
    pub envelope: Envelope,
    /// Its place among all arrivals, which it keeps if it is put back.
    pub(crate) order: u64,
}

impl Arrived {
    /// The filter for exactly this source and tag.
    pub fn filter(&self) -> Filter {
        Filter::accepting(self, 0)
    }
}

/// Which messages a receive wants. `None` stands for any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Filter {
    /// The group.
    pub context: Context,
    /// The sender.
    pub source: Option<PeerId>,
    /// The label.
    pub tag: Option<Tag>,
}

impl Filter {
    /// How many combinations of wildcards there are.
    pub(crate) const SHAPES: usize = 4;

    #[inline]
    pub(crate) fn shape(&self) -> usize {
        usize::from(self.source.is_none()) | usize::from(self.tag.is_none()) << 1
    }

    /// The one filter of this shape that accepts the message.
    #[inline]
    pub(crate) fn accepting(arrived: &Arrived, shape: usize) -> Self {
        Self {
            context: arrived.envelope.context,
            source: (shape & 1 == 0).then_some(arrived.source),
            tag: (shape & 2 == 0).then_some(arrived.envelope.tag),
        }
    }

    #[inline]
    pub(crate) fn accepts(&self, source: PeerId, envelope: &Envelope) -> bool {
        self.context == envelope.context
            && self.source.is_none_or(|wanted| wanted == source)
            && self.tag.is_none_or(|wanted| wanted == envelope.tag)
    }
}
