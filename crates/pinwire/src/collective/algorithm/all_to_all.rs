//! All-to-all: Bruck's algorithm for short parts, and otherwise straight from each rank to each.

use std::mem;

use pinwire_memory::{Payload, Span};

use crate::collective::call::{Call, Comm};
use crate::collective::layout::powers_below;
use crate::collective::parts::{Parts, Source};
use crate::collective::transfer::{Receiving, Sending};

/// How many ranks are sent to at once. More would only crowd the links.
const AT_ONCE: usize = 8;

impl<C: Comm> Call<'_, C> {
    pub(super) async fn all_to_all(&mut self, outgoing: &Source, incoming: &mut Span) {
        let (me, size, len) = (self.rank(), self.size(), self.signature.part());
        let parts = Parts::of_lengths(vec![len; size]);
        if self.round_pools(size, outgoing.len()) {
            let pooled = self.pool(size * outgoing.len(), me * outgoing.len(), outgoing).await;
            for from in (0..size).filter(|_| !self.has_failed()) {
                let row = &pooled[from * outgoing.len()..];
                incoming[parts.range(from)].copy_from_slice(&row[parts.range(me)]);
            }
        } else if !self.agreed().await {
        } else if self.circle.tuning.forwards(len, size) {
            self.all_to_all_by_bruck(&parts, outgoing, incoming).await;
        } else {
            let mut pieces = parts.cut(incoming);
            pieces[me].copy_from_slice(&outgoing[parts.range(me)]);
            let send = |call: &mut Self, to| call.send(to, outgoing.slice(parts.range(to)));
            self.pairwise(&mut pieces, send, Self::receive).await;
            *incoming = self.rejoin(pieces);
        }
    }

    /// Agrees, and swaps `parts` with the other ranks' parts for this one.
    pub(in crate::collective) async fn all_to_all_varying(
        &mut self,
        mut parts: Vec<Span>,
    ) -> Vec<Span> {
        self.agree().await;
        let mut incoming: Vec<_> = parts.iter().map(|_| Span::default()).collect();
        incoming[self.rank()] = mem::take(&mut parts[self.rank()]);
        let send = |call: &mut Self, to: usize| {
            call.send_any_length(to, Payload::Owned(mem::take(&mut parts[to])))
        };
        self.pairwise(&mut incoming, send, |call, from, _| call.receive_any_length(from)).await;
        incoming
    }

    async fn pairwise(
        &mut self,
        incoming: &mut [Span],
        mut send: impl FnMut(&mut Self, usize) -> Sending,
        receive: impl Fn(&mut Self, usize, Span) -> Receiving,
    ) {
        let team = &self.circle.all;
        for first in (1..team.size()).step_by(AT_ONCE) {
            let distances = first..team.size().min(first + AT_ONCE);
            let arriving: Vec<_> = (distances.clone().map(|distance| team.before(distance)))
                .map(|from| (from, receive(self, from, mem::take(&mut incoming[from]))))
                .collect();
            let leaving: Vec<_> =
                distances.map(|distance| send(self, team.after(distance))).collect();
            for (from, receiving) in arriving {
                incoming[from] = self.received(receiving).await;
            }
            for sending in leaving {
                self.sent(sending).await;
            }
        }
    }

    /// A part that has `d` places to go moves once for each bit of `d`.
    async fn all_to_all_by_bruck(&mut self, parts: &Parts, outgoing: &[u8], incoming: &mut [u8]) {
        let team = &self.circle.all;
        let mut held = outgoing.to_vec();
        held.rotate_left(parts.start(team.me));
        for bit in powers_below(team.size()) {
            let moving = || (0..team.size()).filter(move |d| d & bit != 0).map(|d| parts.range(d));
            let packed = moving().map(|part| &held[part]).collect::<Vec<_>>().concat();
            let mut pieces = [self.scratch(packed.len()), packed.into()];
            self.shift(&mut pieces, Some((team.after(bit), 1)), Some((team.before(bit), 0))).await;
            for (part, arrived) in moving().zip(pieces[0].chunks(self.signature.part())) {
                held[part].copy_from_slice(arrived);
            }
        }
        for distance in (0..team.size()).filter(|_| !self.has_failed()) {
            incoming[parts.range(team.before(distance))]
                .copy_from_slice(&held[parts.range(distance)]);
        }
    }
}
