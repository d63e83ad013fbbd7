//! Pool regions, registered on first need.

use std::io::{self, Write};
use std::sync::{Arc, Once};

use pinwire_memory::{Region, RegionId};
use rustc_hash::FxHashMap;

use crate::device::{Access, Device, Keys};
use crate::error::RAISE_THE_LIMIT;
use crate::registration::Registration;

pub(crate) struct Regions<D: Device> {
    known: FxHashMap<RegionId, Known<D>>,
    pub(crate) registrations: u64,
    pub(crate) deregistrations: u64,
    pub(crate) refusals: u64,
}

struct Known<D: Device> {
    /// Absent after a refusal, which is remembered so that each message does not ask again.
    registration: Option<(Registration<D>, Keys)>,
    region: Arc<Region>,
}

impl<D: Device> Regions<D> {
    pub(crate) fn new() -> Self {
        Self { known: FxHashMap::default(), registrations: 0, deregistrations: 0, refusals: 0 }
    }

    /// The keys of `region`, unless it cannot be registered.
    pub(crate) fn keys(&mut self, device: &D, region: &Arc<Region>) -> Option<Keys> {
        if !self.known.contains_key(&region.id()) {
            // What has been given up may be all that stands in the way.
            self.release_retired();
            let registration = register(device, region, Access::RemoteRead)
                .inspect_err(|why| warn("large buffers will be copied", region, why))
                .ok();
            self.registrations += u64::from(registration.is_some());
            self.refusals += u64::from(registration.is_none());
            self.known.insert(region.id(), Known { registration, region: region.clone() });
        }
        self.known.get(&region.id())?.registration.as_ref().map(|&(_, keys)| keys)
    }

    /// A retired region has no block out, so no read can be using it.
    pub(crate) fn release_retired(&mut self) {
        let before = self.deregistrations;
        self.known.retain(|_, known| {
            let is_retired = known.region.is_retired();
            self.deregistrations += u64::from(is_retired && known.registration.is_some());
            !is_retired
        });
        if self.deregistrations > before {
            // There is room again, so whatever was refused deserves another try.
            self.known.retain(|_, known| known.registration.is_some());
        }
    }
}

pub(crate) fn register<D: Device>(
    device: &D,
    region: &Arc<Region>,
    access: Access,
) -> Result<(Registration<D>, Keys), String> {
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
