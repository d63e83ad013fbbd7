//! How deep the queues are, given the device and the limit on locked memory.

use crate::arena::SLOT;
use crate::device::{Capabilities, LockedMemory};

const FEWEST_SLOTS: u32 = 32;
/// Enough locked memory for the fewest slots, the device's own rings and a link.
pub(crate) const LEAST_LOCKED: usize = 512 << 10;
const MOST_SLOTS: u32 = 1536;
const SEND_DEPTH: u32 = 128;
/// The buffers of each link, on a device with no shared receive queue.
const OWN_RECEIVES: u32 = 32;
/// The shallowest queue that leaves room for notes beside the data.
pub(crate) const LEAST_DEPTH: u32 = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    /// The most slots to register at start-up.
    budget: u32,
    /// Buffers in the shared receive queue, if there is one.
    pub(crate) shared_receives: u32,
    /// Buffers in each link's own receive queue, otherwise.
    pub(crate) own_receives: u32,
    /// Buffers for outgoing messages that are too large to go inline.
    pub(crate) chunks: u32,
    /// Requests in each link's send queue.
    pub(crate) sends: u32,
}

impl Sizes {
    /// Takes 3/16 of what may still be pinned, which under the common 8 MiB leaves room for three
    /// pool regions and the device's own rings.
    pub(crate) fn fitting(device: Capabilities, memory: LockedMemory) -> Self {
        let room = memory.limit.map_or(usize::MAX, |limit| limit.saturating_sub(memory.used));
        Self::new(device, (room / 16 * 3 / SLOT).min(MOST_SLOTS as usize) as u32)
    }

    /// What to try after a refusal, unless these are the least that work.
    pub(crate) fn halved(&self, device: Capabilities) -> Option<Self> {
        (self.budget > FEWEST_SLOTS).then(|| Self::new(device, self.budget / 2))
    }

    fn new(device: Capabilities, budget: u32) -> Self {
        let budget = budget.max(FEWEST_SLOTS);
        let depth = device.queue_depth.min(device.cq_depth / 4);
        let (shared_receives, own_receives) = if device.srq_depth >= LEAST_DEPTH {
            ((budget / 3 * 2).min(device.srq_depth).min(device.cq_depth / 2), 0)
        } else {
            (0, OWN_RECEIVES.min(depth))
        };
        let sends = SEND_DEPTH.min(depth);
        Self { budget, shared_receives, own_receives, chunks: budget / 3 - 1, sends }
    }

    /// The slots registered at start-up: receives, then chunks, then one for probes.
    pub(crate) fn slots(&self) -> u32 {
        self.shared_receives + self.chunks + 1
    }

    /// The credits of each peer. The other half covers notes, buffers that wait to be posted again,
    /// and other peers.
    pub(crate) fn window(&self) -> u32 {
        (self.shared_receives + self.own_receives) / 2
    }

    /// The most links to make room for in one completion queue. It then pins about two thirds as much
    /// as the slots do.
    pub(crate) fn links_in_one_cq(&self) -> u32 {
        2 * self.chunks
    }

    /// The completions that one link can cause at once: when it fails, even unsignalled sends do.
    pub(crate) fn completions_per_link(&self) -> u32 {
        self.sends + self.own_receives
    }
}
