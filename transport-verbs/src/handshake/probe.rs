//! Sends one full packet along a path, to see that it arrives.
//!
//! The probe has queues of its own, since the shared ones are polled only under the engine's lock.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{iter, mem};

use rustix::event::{PollFd, PollFlags, poll};

use super::offer::Offer;
use crate::device::{
    Completion, CompletionQueue, Destroy, Device, QueuePair, ReceiveQueue, Route, Segment, Shape,
    Work,
};
use crate::error::{Error, ErrorKind};
use crate::outbox::inline;
use crate::resources::Resources;
use crate::wire::PAYLOAD;

/// A packet is sent again after 0.54 s, so the device gives up in about 3.8 s.
const TIMEOUT: u8 = 17;
/// For devices that are slower to give up.
const PATIENCE: Duration = Duration::from_secs(5);
const SENT: u64 = 1;
const RECEIVED: u64 = 2;

/// The fields are in the order of their destruction.
pub(super) struct Probe<'a, D: Device> {
    pub(super) qp: D::Qp,
    cq: Arc<D::Cq>,
    resources: &'a Arc<Resources<D>>,
}

/// Has the device send itself bytes that are not registered.
pub(super) fn try_inline<D: Device>(resources: &Arc<Resources<D>>) -> Result<(), Error> {
    static BYTES: [u8; 8] = [0; 8];
    let probe = Probe::new(resources, BYTES.len() as u32)?;
    let queue = probe.qp.number();
    let offer = Offer::new(resources, queue, queue);
    probe.connect(offer.route_to(&offer, &resources.device)?, queue)?;
    // SAFETY: the bytes are never written or freed.
    unsafe { probe.send(inline(&BYTES), true) }
}

impl<'a, D: Device> Probe<'a, D> {
    pub(super) fn new(resources: &'a Arc<Resources<D>>, inline: u32) -> Result<Self, Error> {
        let cq = resources.device.create_cq(2)?;
        let qp = resources.device.create_qp(&cq, None, Shape { sends: 1, receives: 1, inline })?;
        let probe = Self { qp, cq: Arc::new(cq), resources };
        // SAFETY: the slot outlives the probe, and no processor ever touches it.
        unsafe { probe.qp.post_receives(iter::once((RECEIVED, probe.scratch(PAYLOAD)))) }
            .map_err(|cause| Error::call("ibv_post_recv", cause))?;
        Ok(probe)
    }

    pub(super) fn connect(&self, route: Route, queue: u32) -> Result<(), Error> {
        self.qp.connect(&Route { queue, timeout: TIMEOUT, ..route })
    }

    /// Waits for the peer's NIC to acknowledge `mtu` bytes.
    pub(super) fn run(&self, mtu: u32) -> Result<(), Error> {
        // SAFETY: the slot outlives the probe, and no processor ever touches it.
        unsafe { self.send(self.scratch(mtu as usize), false) }
    }

    /// # Safety
    ///
    /// As for [`QueuePair::post`].
    unsafe fn send(&self, bytes: Segment, is_inline: bool) -> Result<(), Error> {
        let work = Work::Send { segments: &[bytes], immediate: 0, is_inline };
        // SAFETY: the caller's promise.
        unsafe { self.qp.post(SENT, true, work) }
            .map_err(|cause| Error::call("ibv_post_send", cause))?;
        let lost = |why| Error::new(ErrorKind::Path, format!("a test packet was lost: {why}"));
        let deadline = Instant::now() + PATIENCE;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            self.cq.arm().map_err(|cause| Error::call("ibv_req_notify_cq", cause))?;
            let mut batch = [Completion::default(); 2];
            let len =
                self.cq.poll(&mut batch).map_err(|cause| Error::call("ibv_poll_cq", cause))?;
            match batch[..len].iter().find(|completion| completion.id == SENT) {
                Some(sent) if sent.status == Completion::SUCCESS => return Ok(()),
                Some(sent) => return Err(lost(sent.failure().to_string())),
                None if left.is_zero() => return Err(lost(format!("no answer in {PATIENCE:?}"))),
                None => {}
            }
            // However the wait ends, the next turn looks again.
            _ = poll(&mut [PollFd::new(&self.cq, PollFlags::IN)], left.try_into().ok().as_ref());
            self.cq.consume_events();
        }
    }

    fn scratch(&self, len: usize) -> Segment {
        self.resources.arena.slots().segment(self.resources.sizes.slots() - 1, len)
    }
}

impl<D: Device> Drop for Probe<'_, D> {
    fn drop(&mut self) {
        // Its packet may still be in flight. If it will not halt, destroying it stops it too.
        _ = self.qp.halt();
        // SAFETY: only the drop follows.
        if !unsafe { self.qp.destroy() } {
            // It may yet fill its slot, and add completions.
            mem::forget((self.resources.clone(), self.cq.clone()));
        }
    }
}
