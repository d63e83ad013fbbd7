//! What all links share on a device, and what each takes for itself.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::arena::{Arena, SLOT};
use crate::cqs::{Cqs, Seat};
use crate::device::{Destroy, Device, Shape};
use crate::error::{Error, ErrorKind};
use crate::inbox::Inbox;
use crate::sizing::{LEAST_DEPTH, LEAST_LOCKED, Sizes};
use crate::wire::Owner;

/// Devices do not say how much they take inline, so these are asked for in turn. The first fills
/// a 256-byte request on mlx5, and the next are the limits of irdma and bnxt_re.
const INLINE_STEPS: [u32; 6] = [220, 101, 96, 64, 48, 32];

/// The fields are in the order of their destruction.
pub(crate) struct Resources<D: Device> {
    pub(crate) srq: Option<D::Srq>,
    pub(crate) cqs: Cqs<D>,
    pub(crate) arena: Arena<D>,
    pub(crate) device: D,
    pub(crate) sizes: Sizes,
    ignores_inline: AtomicBool,
}

/// A link's share of the device. The fields are in the order of their destruction.
pub(crate) struct Pair<D: Device> {
    pub(crate) qp: D::Qp,
    /// Present where there is no shared receive queue.
    pub(crate) inbox: Option<Inbox>,
    /// Absent only during the drop.
    holdings: Option<Holdings<D>>,
}

/// What a queue pair uses for as long as it exists.
type Holdings<D> = (Option<Arena<D>>, Seat<D>, Arc<Resources<D>>);

impl<D: Device> Resources<D> {
    /// Takes the largest of the sizes that the kernel agrees to pin. So many `links` are expected.
    pub(crate) fn new(device: D, links: u32) -> Result<Self, Error> {
        let (limits, port) = (device.capabilities(), device.description());
        let depth = limits.queue_depth.min(limits.cq_depth / 4);
        if depth < LEAST_DEPTH || (port.port.max_message as usize) < SLOT {
            let message = format!("{}'s queues or messages are too small: {limits:?}", port.device);
            return Err(Error::new(ErrorKind::NoDevice, message));
        }
        let mut sizes = Sizes::fitting(limits, device.locked_memory());
        loop {
            match Self::allocate(&device, sizes, links) {
                Ok((srq, cqs, arena)) => {
                    let ignores_inline = AtomicBool::new(false);
                    return Ok(Self { srq, cqs, arena, device, sizes, ignores_inline });
                }
                Err(error) if error.is_refusal_to_pin() => match sizes.halved(limits) {
                    Some(smaller) => sizes = smaller,
                    None => return Err(too_little_memory(&device, error)),
                },
                Err(error) => return Err(error),
            }
        }
    }

    fn allocate(device: &D, sizes: Sizes, links: u32) -> Result<Parts<D>, Error> {
        let arena = Arena::new(device, sizes.slots())?;
        let cqs = Cqs::new(device, sizes, links)?;
        let srq = (sizes.shared_receives > 0).then(|| device.create_srq(sizes.shared_receives));
        Ok((srq.transpose()?, cqs, arena))
    }

    /// Makes a queue pair that is ready to be connected.
    pub(crate) fn pair(self: &Arc<Self>) -> Result<Pair<D>, Error> {
        let seat = self.cqs.seat(&self.device)?;
        let count = self.sizes.own_receives;
        let arena = (count > 0).then(|| Arena::new(&self.device, count)).transpose()?;
        let create = |inline| {
            let shape = Shape { sends: self.sizes.sends, receives: count, inline };
            self.device.create_qp(seat.cq(), self.srq.as_ref(), shape)
        };
        let steps = if self.ignores_inline.load(Relaxed) { &[][..] } else { &INLINE_STEPS };
        let qp = steps.iter().find_map(|&inline| create(inline).ok());
        let qp = qp.map_or_else(|| create(0), Ok)?;
        // SAFETY: the arena is new, and is dropped after the queue pair here and in a `Pair`.
        let fill =
            |arena: &Arena<D>| unsafe { Inbox::fill(&qp, arena.slots(), count, Owner::Link) };
        let inbox = arena.as_ref().map(fill).transpose();
        let inbox = inbox.map_err(|cause| Error::call("ibv_post_recv", cause))?;
        Ok(Pair { qp, inbox, holdings: Some((arena, seat, self.clone())) })
    }

    /// Has every later queue pair send from registered memory.
    pub(crate) fn do_without_inline(&self) {
        self.ignores_inline.store(true, Relaxed);
    }
}

type Parts<D> = (Option<<D as Device>::Srq>, Cqs<D>, Arena<D>);

impl<D: Device> Pair<D> {
    pub(crate) fn belongs_to(&self, resources: &Arc<Resources<D>>) -> bool {
        self.holdings.as_ref().is_some_and(|(.., own)| Arc::ptr_eq(own, resources))
    }
}

impl<D: Device> Drop for Pair<D> {
    fn drop(&mut self) {
        // SAFETY: only the drop follows.
        if !unsafe { self.qp.destroy() } {
            // It may yet fill receive buffers, read chunks and add completions.
            mem::forget(self.holdings.take());
        }
    }
}

fn too_little_memory(device: &impl Device, error: Error) -> Error {
    let memory = device.locked_memory();
    let Some(limit) = memory.limit else { return error };
    let message = format!(
        "verbs needs at least {} KiB of locked memory and is best with 8 MiB or more, but the \
         limit is {} KiB, of which {} KiB is in use: {error}",
        LEAST_LOCKED / 1024,
        limit / 1024,
        memory.used / 1024,
    );
    error.explained(ErrorKind::LockedMemory, message)
}
