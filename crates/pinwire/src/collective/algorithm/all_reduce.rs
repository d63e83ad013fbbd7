//! All-reduce of vectors that are too long for the agreement round.
//!
//! Each element is reduced by one rank and copied to the rest, so all get the same bits.

use std::mem;

use pinwire_memory::Span;

use super::fold::Side;
use crate::collective::call::{Call, Comm};
use crate::collective::deal::Fold;
use crate::collective::layout::{Team, powers_below};

impl<C: Comm> Call<'_, C> {
    pub(super) async fn all_reduce(&mut self, data: &mut Span, fold: &mut Fold<'_>) {
        let layout = self.state.layout(self.signature.is_commutative());
        let all_can_give = self.all_can_give(data).await;
        if self.has_failed() {
            return;
        }
        if self.is_short_vector(data.len()) {
            return self.reduce_in_order(data, fold).await;
        }
        self.all_reduce_on_host(&layout.host, all_can_give, data, fold).await;
        if layout.is_one_host() {
            return;
        }
        if let Some((leaders, _)) = layout.leaders(0) {
            let suits_a_ring = self.signature.is_commutative()
                && !leaders.size().is_power_of_two()
                && data.len() / leaders.size() >= self.state.tuning.ring_part;
            match suits_a_ring {
                true => self.all_reduce_by_ring(&leaders, data, fold).await,
                false => self.all_reduce_by_halving(&leaders, data, fold).await,
            }
        }
        self.spread(&layout.host, 0, data).await;
    }

    /// Each part gathers operands on one lap of the ring, and is handed round on another.
    async fn all_reduce_by_ring(&mut self, team: &Team, data: &mut Span, fold: &mut Fold<'_>) {
        let (next, previous) = (team.ranks[team.after(1)], team.ranks[team.before(1)]);
        let mut parts = self.even(data.len(), team.size()).cut(data);
        for step in 1..team.size() {
            let (outgoing, incoming) = (team.before(step), team.before(step + 1));
            let sendings = self.lend_blocks(next, &mut parts[outgoing]);
            self.fold_from(previous, Side::Earlier, &mut parts[incoming], fold).await;
            self.returned_blocks(sendings, &mut parts[outgoing]).await;
        }
        self.all_gather_by_ring(team, &mut parts).await;
        *data = self.rejoin(parts);
    }

    /// Rabenseifner's algorithm. The first ranks pair up until a power of two are left.
    async fn all_reduce_by_halving(&mut self, team: &Team, data: &mut Span, fold: &mut Fold<'_>) {
        let size = 1 << team.size().ilog2();
        let pairs = team.size() - size;
        let twin = (team.me < 2 * pairs).then(|| team.ranks[team.me ^ 1]);
        if let Some(twin) = twin {
            if team.me % 2 == 1 {
                let sendings = self.lend_blocks(twin, data);
                self.returned_blocks(sendings, data).await;
                return self.receive_all(twin, data).await;
            }
            self.fold_from(twin, Side::Later, data, fold).await;
        }
        let me = team.me - pairs.min(team.me / 2);
        let partner = |bit: usize| team.ranks[(me ^ bit) + pairs.min(me ^ bit)];
        let kept = |bit: usize| usize::from(me & bit != 0);

        let mut levels = Vec::new();
        for bit in powers_below(size) {
            let mut halves = self.even(data.len(), 2).cut(data);
            *data = mem::take(&mut halves[kept(bit)]);
            let sendings = self.lend_blocks(partner(bit), &mut halves[1 - kept(bit)]);
            self.fold_from(partner(bit), Side::of(me ^ bit, me), data, fold).await;
            self.returned_blocks(sendings, &mut halves[1 - kept(bit)]).await;
            levels.push((bit, halves));
        }
        for (bit, mut halves) in levels.into_iter().rev() {
            halves[kept(bit)] = mem::take(data);
            let (outgoing, incoming) = ((partner(bit), kept(bit)), (partner(bit), 1 - kept(bit)));
            self.shift(&mut halves, Some(outgoing), Some(incoming)).await;
            *data = self.rejoin(halves);
        }
        if let Some(twin) = twin {
            self.send_all(twin, data).await;
        }
    }
}
