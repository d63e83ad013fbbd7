//! What all links share on a device, and what each takes for itself.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::arena::{Arena, SLOT};
use crate::device::{CompletionQueue, Destroy, Device, Shape};
use crate::error::{Error, ErrorKind};
use crate::inbox::Inbox;
use crate::sizing::{LEAST_DEPTH, LEAST_LOCKED, Sizes};
use crate::wire::Owner;

/// Devices do not say how much they take inline, so these are asked for in turn. The first fills
/// a 256-byte request on mlx5, and the next are the limits of irdma and bnxt_re.
const INLINE_STEPS: [u32; 6] = [220, 101, 96, 64, 48, 32];
/// The completion queue starts with room for this many links, and doubles as needed.
const FIRST_LINKS: u32 = 8;

/// The fields are in the order of their destruction.
pub(crate) struct Resources<D: Device> {
    pub(crate) srq: Option<D::Srq>,
    pub(crate) cq: D::Cq,
    pub(crate) arena: Arena<D>,
    pub(crate) device: D,
    pub(crate) sizes: Sizes,
    cq_room: Mutex<CqRoom>,
}

/// An overrun destroys a completion queue, so every possible completion has an entry set aside.
struct CqRoom {
    entries: u32,
    promised: u32,
    /// What it can grow to.
    most: u32,
}

/// A link's share of the device. The fields are in the order of their destruction.
pub(crate) struct Pair<D: Device> {
    pub(crate) qp: D::Qp,
    /// Present where there is no shared receive queue.
    pub(crate) inbox: Option<Inbox>,
    /// Absent only during the drop.
    holdings: Option<(Option<Arena<D>>, Promise<D>)>,
}

/// One link's entries in the completion queue.
struct Promise<D: Device>(Arc<Resources<D>>);

impl<D: Device> Resources<D> {
    /// Takes the largest of the sizes that the kernel agrees to pin.
    pub(crate) fn new(device: D) -> Result<Self, Error> {
        let (limits, port) = (device.capabilities(), device.description());
        let depth = limits.queue_depth.min(limits.cq_depth / 4);
        if depth < LEAST_DEPTH || (port.port.max_message as usize) < SLOT {
            let message = format!("{}'s queues or messages are too small: {limits:?}", port.device);
            return Err(Error::new(ErrorKind::NoDevice, message));
        }
        let mut sizes = Sizes::fitting(limits, device.locked_memory());
        let can_grow = can_resize_cq(&device);
        loop {
            let promised = sizes.shared_receives;
            let links = if can_grow { FIRST_LINKS } else { sizes.links_in_a_fixed_cq() };
            let entries = limits.cq_depth.min(promised + links * sizes.completions_per_link());
            let most = if can_grow { limits.cq_depth } else { entries };
            match Self::allocate(&device, sizes, entries) {
                Ok((srq, cq, arena)) => {
                    let cq_room = Mutex::new(CqRoom { entries, promised, most });
                    return Ok(Self { srq, cq, arena, device, sizes, cq_room });
                }
                Err(error) if error.is_refusal_to_pin() => match sizes.halved(limits) {
                    Some(smaller) => sizes = smaller,
                    None => return Err(too_little_memory(&device, error)),
                },
                Err(error) => return Err(error),
            }
        }
    }

    fn allocate(device: &D, sizes: Sizes, entries: u32) -> Result<Parts<D>, Error> {
        let arena = Arena::new(device, sizes.slots())?;
        let cq = device.create_cq(entries)?;
        let srq = (sizes.shared_receives > 0).then(|| device.create_srq(sizes.shared_receives));
        Ok((srq.transpose()?, cq, arena))
    }

    /// Makes a queue pair that is ready to be connected.
    pub(crate) fn pair(self: &Arc<Self>) -> Result<Pair<D>, Error> {
        let promise = self.promise()?;
        let count = self.sizes.own_receives;
        let arena = (count > 0).then(|| Arena::new(&self.device, count)).transpose()?;
        let create = |inline| {
            let shape = Shape { sends: self.sizes.sends, receives: count, inline };
            self.device.create_qp(&self.cq, self.srq.as_ref(), shape)
        };
        let qp = INLINE_STEPS.into_iter().find_map(|inline| create(inline).ok());
        let qp = qp.map_or_else(|| create(0), Ok)?;
        // SAFETY: the arena is new, and is dropped after the queue pair here and in a `Pair`.
        let fill =
            |arena: &Arena<D>| unsafe { Inbox::fill(&qp, arena.slots(), count, Owner::Link) };
        let inbox = arena.as_ref().map(fill).transpose();
        let inbox = inbox.map_err(|cause| Error::call("ibv_post_recv", cause))?;
        Ok(Pair { qp, inbox, holdings: Some((arena, promise)) })
    }

    fn promise(self: &Arc<Self>) -> Result<Promise<D>, Error> {
        let mut room = self.cq_room();
        let needed = room.promised + self.sizes.completions_per_link();
        let most = room.most;
        if needed > most {
            let message = format!("the device's {most} completion entries allow no more peers");
            return Err(Error::new(ErrorKind::Call, message));
        }
        if needed > room.entries {
            let entries = needed.next_power_of_two().min(most);
            self.cq.resize(entries)?;
            room.entries = entries;
        }
        room.promised = needed;
        Ok(Promise(self.clone()))
    }

    fn cq_room(&self) -> MutexGuard<'_, CqRoom> {
        self.cq_room.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

type Parts<D> = (Option<<D as Device>::Srq>, <D as Device>::Cq, Arena<D>);

impl<D: Device> Pair<D> {
    pub(crate) fn belongs_to(&self, resources: &Arc<Resources<D>>) -> bool {
        self.holdings.as_ref().is_some_and(|(_, promise)| Arc::ptr_eq(&promise.0, resources))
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

impl<D: Device> Drop for Promise<D> {
    fn drop(&mut self) {
        self.0.cq_room().promised -= self.0.sizes.completions_per_link();
    }
}

/// Several providers cannot, hns and qedr among them, and no capability says so.
fn can_resize_cq(device: &impl Device) -> bool {
    let trial = device.create_cq(1).and_then(|cq| cq.resize(1));
    trial.err().is_none_or(|error| error.is_refusal_to_pin())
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
