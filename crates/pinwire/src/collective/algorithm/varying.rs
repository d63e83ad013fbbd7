//! Collectives whose lengths only the sender knows.

use std::mem;

use pinwire_memory::{Payload, Span};

use crate::collective::call::{Call, Comm};
use crate::collective::deal::{Deal, Flow, Form};
use crate::collective::failure::Failure;
use crate::collective::parts::{Dealt, Source};
use crate::collective::signature::Kind;
use crate::{Error, ErrorKind, Result};

/// Checks the size of a part that its receiver must allocate.
pub(in crate::collective) fn check_limit(me: usize, limit: usize, len: usize) -> Result<()> {
    let text = format_args!(
        "a part has {len} bytes, and rank {me} lets a receive allocate {limit} at most; raise \
         PINWIRE_RECEIVE_LIMIT or use the form with fixed lengths"
    );
    if len <= limit { Ok(()) } else { Err(Error::new(ErrorKind::Limit, text)) }
}

impl<C: Comm> Call<'_, C> {
    /// Carries out a call of varying lengths, and returns the parts that this rank gets. The gathers
    /// send `input`, and the others `parts`, whose number has been checked.
    pub(in crate::collective) async fn run_varying(
        &mut self,
        input: &Source,
        Dealt { mut parts, ranks }: Dealt,
        limit: usize,
    ) -> Dealt {
        let root = self.signature.root.unwrap_or(0);
        let parts = match self.signature.kind {
            Kind::Sparse => return self.exchange_sparse(&ranks, parts).await,
            Kind::Broadcast => {
                vec![self.broadcast_varying(root, parts.pop().unwrap_or_default(), limit).await]
            }
            Kind::Gather => self.gather_varying(root, input).await,
            Kind::Scatter => vec![self.scatter_varying(root, parts).await],
            Kind::AllToAll => self.all_to_all_varying(parts).await,
            _ => self.all_gather_varying(input, limit).await,
        };
        Dealt { parts, ranks }
    }

    /// `data` is empty but at the root.
    async fn broadcast_varying(&mut self, root: usize, mut data: Span, limit: usize) -> Span {
        let mut count = (data.len() as u64).to_le_bytes();
        let deal = Deal { flow: Flow::From(root), form: Form::Whole, len: count.len() };
        self.deal(deal, &count, &mut |_, _| ())
            .await
            .into_iter()
            .for_each(|it| it.spread(&mut count));
        let len = u64::from_le_bytes(count).try_into().unwrap_or(usize::MAX);
        let is_root = self.rank() == root;
        if self.believes(if is_root { len == data.len() } else { self.is_whole(len) }) {
            if !is_root {
                data = self.allocate([len], limit);
            }
            self.broadcast(root, &mut data).await;
        }
        data
    }

    async fn gather_varying(&mut self, root: usize, part: &Source) -> Vec<Span> {
        self.agree().await;
        if self.rank() != root {
            let sending = self.send_any_length(root, part.whole());
            self.sent(sending).await;
            return Vec::new();
        }
        let others = (0..self.size()).filter(|&rank| rank != root);
        let arriving: Vec<_> = others.map(|rank| self.receive_any_length(rank)).collect();
        let mut parts = Vec::new();
        for receiving in arriving {
            parts.push(self.received(receiving).await);
        }
        parts.insert(root, self.scratch_copy(part));
        parts
    }

    async fn all_gather_varying(&mut self, own: &Source, limit: usize) -> Vec<Span> {
        let parts = self.exchange_lengths(own.len()).await;
        let mut whole = self.allocate(parts.ranges().map(|part| part.len()), limit);
        if self.has_failed() {
            return Vec::new();
        }
        self.all_gather(&parts, own, &mut whole).await;
        parts.cut(&mut whole).into_vec()
    }

    async fn scatter_varying(&mut self, root: usize, mut parts: Vec<Span>) -> Span {
        self.agree().await;
        if self.rank() != root {
            let receiving = self.receive_any_length(root);
            return self.received(receiving).await;
        }
        let own = mem::take(&mut parts[root]);
        let others = parts.into_iter().enumerate().filter(|&(rank, _)| rank != root);
        let leaving: Vec<_> =
            others.map(|(rank, part)| self.send_any_length(rank, Payload::Owned(part))).collect();
        for sending in leaving {
            self.sent(sending).await;
        }
        own
    }

    async fn all_to_all_varying(&mut self, mut parts: Vec<Span>) -> Vec<Span> {
        self.agree().await;
        let mut incoming: Vec<_> = parts.iter().map(|_| Span::default()).collect();
        incoming[self.rank()] = mem::take(&mut parts[self.rank()]);
        let send = |call: &mut Self, to: usize| {
            Some(call.send_any_length(to, Payload::Owned(mem::take(&mut parts[to]))))
        };
        let receive = |call: &mut Self, from, _: &mut _| Some(call.receive_any_length(from));
        self.pairwise(&self.state.all, &mut incoming, &[], send, receive).await;
        incoming
    }

    #[inline]
    pub(super) fn is_whole(&self, len: usize) -> bool {
        len.is_multiple_of(self.signature.element.size)
    }

    /// Fails the call unless the lengths that peers stated are possible, and says whether to go on.
    #[inline]
    pub(super) fn believes(&mut self, are_possible: bool) -> bool {
        if !are_possible && !self.has_failed() {
            let me = self.rank();
            let text = format_args!("a faulty peer told rank {me} an impossible length");
            self.fail(Failure::Local(Error::new(ErrorKind::PeerFailed, text)));
        }
        !self.has_failed()
    }

    /// Room for parts whose lengths peers have stated. It is empty if the call fails for that.
    pub(super) fn allocate(
        &mut self,
        lengths: impl IntoIterator<Item = usize>,
        limit: usize,
    ) -> Span {
        let me = self.rank();
        let add =
            |total: usize, len| check_limit(me, limit, len).map(|()| total.saturating_add(len));
        let span = lengths.into_iter().try_fold(0, add).and_then(|len| {
            Span::on_heap(len, self.signature.element.align).map_err(|_| {
                let text = format_args!("rank {me} cannot allocate {len} bytes");
                Error::new(ErrorKind::OutOfMemory, text)
            })
        });
        span.unwrap_or_else(|error| {
            self.fail(Failure::Local(error));
            Span::default()
        })
    }
}
