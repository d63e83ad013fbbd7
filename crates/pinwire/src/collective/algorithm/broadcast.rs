//! Broadcast: first to one rank of each host, and then within the hosts.

use pinwire_memory::Span;

use crate::collective::call::{Call, Comm};
use crate::collective::layout::Team;

/// Says whom a rank sends to at one step of a pipeline, and which block. Ranks count from the root.
type Move = Option<(usize, usize)>;

impl<C: Comm> Call<'_, C> {
    pub(super) async fn broadcast(&mut self, root: usize, data: &mut Span) {
        let layout = self.state.layout(true);
        if let Some((leaders, root)) = layout.leaders(root) {
            self.spread(&leaders, root, data).await;
        }
        self.spread(&layout.host, layout.leader(root), data).await;
    }

    /// Broadcasts from index `root` of a team. With one block, the pipeline is a binomial tree.
    pub(super) async fn spread(&mut self, team: &Team, root: usize, data: &mut Span) {
        let size = team.size();
        if size == 1 || data.is_empty() {
            return;
        }
        // Between two ranks nothing is forwarded, and the transport streams by itself.
        let parts = if size == 2 { self.even(data.len(), 1) } else { self.blocks(data.len()) };
        let (me, count, mut blocks) = (team.before(root), parts.count(), parts.cut(data));
        let placed =
            |way: Move| way.map(|(other, block)| (team.ranks[(other + root) % size], block));
        if !size.is_power_of_two() && count >= size {
            for step in 0..=count {
                let outgoing = (step > 0 && me + 1 < size).then(|| (me + 1, step - 1));
                let incoming = (step < count && me > 0).then(|| (me - 1, step));
                self.shift(&mut blocks, placed(outgoing), placed(incoming)).await;
            }
        } else {
            let cube = Cube { dimensions: size.ilog2() as usize, blocks: count };
            for step in (0..cube.steps()).filter(|_| me < cube.size()) {
                let partner = cube.partner(me, step);
                let outgoing = cube.block_sent(me, step).map(|block| (partner, block));
                let incoming = cube.block_sent(partner, step).map(|block| (partner, block));
                self.shift(&mut blocks, placed(outgoing), placed(incoming)).await;
            }
            // Each rank past the cube has a twin in it.
            for block in 0..count {
                let outgoing = (me + cube.size() < size).then(|| (me + cube.size(), block));
                let incoming = me.checked_sub(cube.size()).map(|twin| (twin, block));
                self.shift(&mut blocks, placed(outgoing), placed(incoming)).await;
            }
        }
        *data = self.rejoin(blocks);
    }
}

/// The binomial pipeline: at each step, neighbours along one dimension of a hypercube swap blocks.
struct Cube {
    dimensions: usize,
    blocks: usize,
}

impl Cube {
    fn size(&self) -> usize {
        1 << self.dimensions
    }

    fn steps(&self) -> usize {
        self.blocks + self.dimensions - 1
    }

    fn partner(&self, rank: usize, step: usize) -> usize {
        rank ^ 1 << (step % self.dimensions)
    }

    /// The root sends each block once, and the last until the end. Others send their newest.
    fn block_sent(&self, rank: usize, step: usize) -> Option<usize> {
        let turn = step % self.dimensions;
        let newest = match (rank >> turn | rank << (self.dimensions - turn)) % self.size() {
            0 => step,
            1 => return None,
            turned => (step + turned.trailing_zeros() as usize).checked_sub(self.dimensions)?,
        };
        Some(newest.min(self.blocks - 1))
    }
}
