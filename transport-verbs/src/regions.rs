//! The regions that buffers lie in, registered on first need.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once, PoisonError};

use pinwire_memory::{Holder, Region, RegionId};
use rustc_hash::FxHashMap;

use crate::device::{Access, Device, Keys};
use crate::error::RAISE_THE_LIMIT;
use crate::registration::Registration;

pub(crate) struct Regions<D: Device> {
    known: FxHashMap<RegionId, Known<D>>,
    /// What [`Region::retirements`] last said.
    retirements: u64,
    pub(crate) registrations: u64,
    pub(crate) deregistrations: u64,
    pub(crate) refusals: u64,
}

struct Known<D: Device> {
    /// Absent after a refusal, which is remembered so that each message does not ask again.
    keys: Option<Keys>,
    held: Arc<Held<D>>,
    /// Absent for the program's own allocation, which must be free to go back to the program.
    pooled: Option<Arc<Region>>,
}

/// A registration, which the program's own allocation ends from any thread when it is retired.
struct Held<D: Device> {
    registration: Mutex<Option<Registration<D>>>,
    /// Relaxed: [`Region::retirements`] orders it.
    is_let_go: AtomicBool,
}

impl<D: Device> Held<D> {
    /// Says whether the device has let go.
    fn end(&self) -> bool {
        let mut registration = self.registration.lock().unwrap_or_else(PoisonError::into_inner);
        registration.take().is_some_and(Registration::end)
    }
}

impl<D: Device> Holder for Held<D> {
    fn let_go(&self) {
        self.end();
        self.is_let_go.store(true, Ordering::Relaxed);
    }
}

impl<D: Device> Known<D> {
    fn is_retired(&self) -> bool {
        let is_let_go = || self.held.is_let_go.load(Ordering::Relaxed);
        self.pooled.as_ref().map_or_else(is_let_go, |region| region.is_retired())
    }
}

impl<D: Device> Regions<D> {
    pub(crate) fn new() -> Self {
        let (known, retirements, registrations, deregistrations, refusals) = Default::default();
        Self { known, retirements, registrations, deregistrations, refusals }
    }

    /// The keys of `region`, unless it cannot be registered.
    pub(crate) fn keys(&mut self, device: &D, region: &Arc<Region>) -> Option<Keys> {
        if let Some(known) = self.known.get(&region.id()) {
            return known.keys;
        }
        // What has been given up may be all that stands in the way.
        self.release_retired();
        let (registration, keys) = register(device, region, Access::RemoteRead)
            .inspect_err(|why| warn("large buffers will be copied", region, why))
            .ok()
            .unzip();
        self.registrations += u64::from(keys.is_some());
        self.refusals += u64::from(keys.is_none());
        let held = Arc::new(Held { registration: registration.into(), is_let_go: false.into() });
        region.add_holder(Arc::<Held<D>>::downgrade(&held));
        let pooled = (!region.is_adopted()).then(|| region.clone());
        self.known.insert(region.id(), Known { keys, held, pooled });
        keys
    }

    /// Deregisters a region that is in use, which fails every request that names it. Says whether the
    /// device can no longer reach it.
    pub(crate) fn revoke(&mut self, region: RegionId) -> bool {
        self.known
            .get_mut(&region)
            .is_none_or(|known| known.keys.take().is_none() || known.held.end())
    }

    /// A retired region has no buffer left, so no read can be using it.
    pub(crate) fn release_retired(&mut self) {
        let (before, retirements) = (self.deregistrations, Region::retirements());
        if std::mem::replace(&mut self.retirements, retirements) == retirements {
            return;
        }
        self.known.retain(|_, known| {
            let is_retired = known.is_retired();
            self.deregistrations += u64::from(is_retired && known.keys.is_some());
            !is_retired
        });
        if self.deregistrations > before {
            // There is room again, so whatever was refused deserves another try.
            self.known.retain(|_, known| known.keys.is_some());
        }
    }
}

pub(crate) fn register<D: Device>(
    device: &D,
    region: &Arc<Region>,
    access: Access,
) -> Result<(Registration<D>, Keys), String> {
    if region.is_adopted() && !device.capabilities().survives_fork {
        return Err(
            "on this kernel a fork could move the program's own pages from under the device; \
                    use Group::alloc, or Linux 5.13 or later"
                .into(),
        );
    }
    let memory = device.locked_memory();
    // Some devices pin each new link's rings too, so a sixteenth is kept for them.
    if let Some(limit) = memory.limit
        && memory.used + region.size() > limit - limit / 16
    {
        let (limit, used) = (limit / 1024, memory.used / 1024);
        return Err(format!(
            "locked memory is limited to {limit} KiB, and {used} KiB is in use; {RAISE_THE_LIMIT}"
        ));
    }
    Registration::new(device, region, access).map_err(|error| error.to_string())
}

pub(crate) fn warn(consequence: &str, region: &Region, why: &str) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        let size = region.size() / 1024;
        let line = format!(
            "pinwire: warning: {consequence}, which is slower, because {size} KiB could not \
             be registered for RDMA: {why}\n"
        );
        // There is nowhere to report a closed standard error.
        _ = io::stderr().write_all(line.as_bytes());
    });
}
