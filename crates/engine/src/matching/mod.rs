//! Pairs messages with receives, at a cost that does not depend on how many others wait.
//!
//! Both sides are lists keyed by filter. A receive is in one list. A message fits one filter of each
//! shape, so it looks in four lists of receives, and waits in up to four lists of messages.

mod lists;

use self::lists::{Lists, Node};
use crate::{Arrived, Filter, MessageId, ReceiveId};

/// Receives that wait for a message.
#[derive(Debug, Default)]
pub(crate) struct Posted {
    lists: Lists<ReceiveId>,
    by_shape: [usize; Filter::SHAPES],
}

/// A receive's place in [`Posted`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Posting(Node);

impl Posted {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    pub(crate) fn insert(&mut self, filter: Filter, order: u64, id: ReceiveId) -> Posting {
        self.by_shape[filter.shape()] += 1;
        Posting(self.lists.insert(filter, order, id))
    }

    pub(crate) fn remove(&mut self, posting: Posting) {
        self.by_shape[self.lists.remove(posting.0).shape()] -= 1;
    }

    /// The earliest receive that accepts the message.
    #[inline]
    pub(crate) fn first_for(&self, arrived: &Arrived) -> Option<ReceiveId> {
        let mut earliest = None;
        for shape in (0..Filter::SHAPES).filter(|&shape| self.by_shape[shape] > 0) {
            let first = self.lists.first(&Filter::accepting(arrived, shape));
            if first.is_some_and(|(order, _)| earliest.is_none_or(|(best, _)| order < best)) {
                earliest = first;
            }
        }
        earliest.map(|(_, id)| id)
    }

    /// Every receive, earliest first.
    pub(crate) fn in_order(&self) -> Vec<(Filter, ReceiveId)> {
        let mut all: Vec<_> = self.lists.iter().collect();
        all.sort_unstable_by_key(|&(order, ..)| order);
        all.into_iter().map(|(_, filter, id)| (filter, id)).collect()
    }
}

/// Messages that wait for a receive.
#[derive(Debug, Default)]
pub(crate) struct Waiting {
    lists: Lists<MessageId>,
    /// By message id.
    entries: Vec<Option<Entry>>,
    len: usize,
    /// Lists of a shape are kept only once a receive has had that shape.
    in_use: [bool; Filter::SHAPES],
}

#[derive(Debug)]
struct Entry {
    arrived: Arrived,
    nodes: [Option<Node>; Filter::SHAPES],
}

impl Waiting {
    pub(crate) fn insert(&mut self, id: MessageId, arrived: Arrived) {
        let nodes = std::array::from_fn(|shape| {
            let filter = Filter::accepting(&arrived, shape);
            self.in_use[shape].then(|| self.lists.insert(filter, arrived.order, id))
        });
        if self.entries.len() <= id.0 {
            self.entries.resize_with(id.0 + 1, || None);
        }
        self.entries[id.0] = Some(Entry { arrived, nodes });
        self.len += 1;
    }

    /// Does nothing if the message is not waiting.
    pub(crate) fn remove(&mut self, id: MessageId) {
        let Some(entry) = self.entries.get_mut(id.0).and_then(Option::take) else { return };
        self.len -= 1;
        for node in entry.nodes.into_iter().flatten() {
            self.lists.remove(node);
        }
    }

    /// The earliest message that the filter accepts.
    #[inline]
    pub(crate) fn first_for(&mut self, filter: &Filter) -> Option<MessageId> {
        if self.len == 0 {
            return None;
        }
        if !self.in_use[filter.shape()] {
            self.start_using(filter.shape());
        }
        self.lists.first(filter).map(|(_, id)| id)
    }

    #[cold]
    fn start_using(&mut self, shape: usize) {
        self.in_use[shape] = true;
        let entries = self.entries.iter_mut().enumerate();
        let mut all: Vec<_> =
            entries.filter_map(|(id, entry)| Some((id, entry.as_mut()?))).collect();
        all.sort_unstable_by_key(|(_, entry)| entry.arrived.order);
        for (id, Entry { arrived, nodes }) in all {
            let filter = Filter::accepting(arrived, shape);
            nodes[shape] = Some(self.lists.insert(filter, arrived.order, MessageId(id)));
        }
    }
}
