//! An exchange in which only the senders know who sends to whom.
//!
//! A notice of each part travels to its receiver by Bruck's algorithm, and the parts then go straight.
//! So a rank sends a number of messages that grows with its own parts, and with the logarithm of the size.

use pinwire_memory::{Payload, Span, bytes_of, bytes_of_mut};

use super::all_gather::COUNT;
use crate::collective::call::{Call, Comm};
use crate::collective::deal::{Deal, Form};
use crate::collective::layout::powers_below;
use crate::collective::parts::Dealt;

/// A part's receiver and its sender.
type Notice = [u32; 2];

impl<C: Comm> Call<'_, C> {
    /// Sends each part to its rank, which has been checked. Returns those that have come, in rank order.
    pub(super) async fn exchange_sparse(&mut self, ranks: &[usize], parts: Vec<Span>) -> Dealt {
        let (me, mut senders) = (self.rank(), self.learn_senders(ranks).await);
        senders.retain(|&(rank, count)| rank != me && count > 0);
        let firsts: Vec<_> =
            senders.iter().map(|&(rank, _)| self.receive_any_length(rank)).collect();
        let (mut arrived, mut leaving) = (Vec::new(), Vec::new());
        for (&to, part) in ranks.iter().zip(parts) {
            match to == me {
                true => arrived.push((me, part)),
                false => leaving.push(self.send_any_length(to, Payload::Owned(part))),
            }
        }
        for (&(from, count), first) in senders.iter().zip(firsts) {
            arrived.push((from, self.received(first).await));
            // One at a time, so that a count that a faulty peer made up takes no memory.
            for _ in 1..count {
                if self.has_failed() {
                    break;
                }
                let receiving = self.receive_any_length(from);
                arrived.push((from, self.received(receiving).await));
            }
        }
        for sending in leaving {
            self.sent(sending).await;
        }
        arrived.sort_by_key(|&(from, _)| from);
        let (ranks, parts) = arrived.into_iter().unzip();
        Dealt { parts, ranks }
    }

    /// Agrees, and learns how many parts each rank has for this one.
    async fn learn_senders(&mut self, ranks: &[usize]) -> Vec<(usize, u64)> {
        let deal = Deal::to_all(Form::Split, COUNT);
        if !self.round_carries(deal) {
            let mut senders = self.route_notices(ranks).await;
            senders.sort_unstable();
            return senders.chunk_by(usize::eq).map(|run| (run[0], run.len() as u64)).collect();
        }
        let mut counts = vec![0u64; self.size()];
        ranks.iter().for_each(|&rank| counts[rank] += 1);
        let Some(hand) = self.deal(deal, bytes_of(&counts), &mut |_, _| ()).await else {
            return Vec::new();
        };
        hand.spread(bytes_of_mut(&mut counts));
        counts.into_iter().enumerate().collect()
    }

    /// Agrees, and returns the sender of each part for this rank. A notice that has `d` places to go
    /// moves once for each bit of `d`.
    async fn route_notices(&mut self, ranks: &[usize]) -> Vec<usize> {
        let (team, me, size) = (&self.state.all, self.rank(), self.size());
        let mut held: Vec<Notice> = ranks.iter().map(|&to| [to as u32, me as u32]).collect();
        self.agree().await;
        for bit in powers_below(size) {
            let moves = |&mut [to, _]: &mut Notice| ((to as usize + size - me) % size) & bit != 0;
            let moving: Vec<_> = held.extract_if(.., moves).collect();
            let (to, from, mut len) = (team.after(bit), team.before(bit), [0; COUNT]);
            self.post(to, &(size_of_val(&moving[..]) as u64).to_le_bytes());
            let is_heard = self.collect(from, &mut len).await;
            let len = u64::from_le_bytes(len).try_into().unwrap_or(usize::MAX);
            if !self.believes(is_heard) {
                return Vec::new();
            }
            let mut pieces = [self.allocate([len], usize::MAX), moving.into()];
            self.shift(&mut pieces, Some((to, 1)), Some((from, 0))).await;
            let [arrived, _] = pieces;
            held.extend(arrived.into_vec::<Notice>());
        }
        let are_ours = held.iter().all(|&[to, from]| to as usize == me && (from as usize) < size);
        let is_sound = self.believes(are_ours);
        held.into_iter().filter(|_| is_sound).map(|[_, from]| from as usize).collect()
    }
}
