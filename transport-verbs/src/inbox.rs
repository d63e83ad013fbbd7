//! Receive buffers, and their way back to the device.

use std::{io, slice};

use pinwire_engine::transport::Header;

use crate::arena::Slots;
use crate::device::{RECEIVE_BATCH, ReceiveQueue};
use crate::wire::{HEADER, Owner, PAYLOAD, Posted};

/// The first slots of an arena, which feed one receive queue.
pub(crate) struct Inbox {
    slots: Slots,
    owner: Owner,
    /// Slots that wait to be posted together, which shares the cost of the doorbell.
    spent: [u32; RECEIVE_BATCH],
    spent_len: usize,
    batch: usize,
}

impl Inbox {
    /// Posts `count` slots to `queue`.
    ///
    /// # Safety
    ///
    /// The slots serve nothing else, and their arena outlives both `queue` and the inbox.
    pub(crate) unsafe fn fill(
        queue: &impl ReceiveQueue,
        slots: Slots,
        count: u32,
        owner: Owner,
    ) -> io::Result<Self> {
        let batch = (count as usize / 8).clamp(1, RECEIVE_BATCH);
        let mut inbox = Self { slots, owner, spent: [0; RECEIVE_BATCH], spent_len: 0, batch };
        for slot in 0..count {
            // SAFETY: no slot has been posted before.
            unsafe { inbox.recycle(queue, slot) }?;
        }
        Ok(inbox)
    }

    /// The header and payload in a slot, unless `len` is impossible for a message.
    ///
    /// # Safety
    ///
    /// The slot's receive has completed, and the slot has not been recycled since.
    #[inline]
    pub(crate) unsafe fn message(&self, slot: u32, len: u32) -> Option<(&Header, &[u8])> {
        let len = (len as usize).checked_sub(HEADER).filter(|&len| len <= PAYLOAD)?;
        let start = self.slots.start(slot);
        // SAFETY: a slot is aligned and holds the largest message, and the device has let go of it.
        Some(unsafe { (&*start.cast(), slice::from_raw_parts(start.add(HEADER), len)) })
    }

    /// Gives a slot back to the device, now or with the next few.
    ///
    /// # Safety
    ///
    /// As for [`Inbox::message`], and `queue` is the one that was filled.
    #[inline]
    pub(crate) unsafe fn recycle(
        &mut self,
        queue: &impl ReceiveQueue,
        slot: u32,
    ) -> io::Result<()> {
        self.spent[self.spent_len % RECEIVE_BATCH] = slot;
        self.spent_len += 1;
        if self.spent_len < self.batch { Ok(()) } else { self.post_spent(queue) }
    }

    #[inline(never)]
    fn post_spent(&mut self, queue: &impl ReceiveQueue) -> io::Result<()> {
        let spent = &self.spent[..std::mem::take(&mut self.spent_len)];
        let buffer = |&slot: &u32| {
            (Posted::Receive(self.owner, slot).id(), self.slots.segment(slot, HEADER + PAYLOAD))
        };
        // SAFETY: whoever recycled these slots gave them up, and their arena outlives the queue.
        unsafe { queue.post_receives(spent.iter().map(buffer)) }
    }
}
