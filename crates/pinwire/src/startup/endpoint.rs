//! One rank's engine and connections, shared by all of its groups.

use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

use pinwire_bootstrap::settings::TransportChoice;
use pinwire_bootstrap::{Meeting, Roster, Settings};
use pinwire_engine::PeerId;
use pinwire_os::fork::Origin;
use pinwire_runtime::Driver;

use super::ending::Ending;
use super::linker::Linker;
use super::parts::Parts;
use super::reception::Reception;
use super::{Fabric, Transport, cannot, exit, from_bootstrap};
use crate::collective::Tasks;
use crate::{Error, Group};

pub(crate) struct Endpoint {
    pub(crate) driver: Driver<Fabric>,
    pub(crate) settings: Settings,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) origin: Origin,
    pub(super) roster: Arc<Roster>,
    pub(super) device: OnceLock<String>,
    pub(super) reception: Reception,
    pub(super) ending: Arc<Ending>,
    /// The thread that was given the world, and whose return may end the rank.
    pub(super) main_thread: OnceLock<ThreadId>,
}

impl Endpoint {
    /// Joins the job, and returns once this rank may send to any other.
    pub(super) fn start(meeting: Meeting<'_>, settings: Settings) -> Result<Arc<Self>, Error> {
        let tether = meeting.tether();
        let (job, Parts { driver, mut switchboard, origin, device }) =
            Parts::join(meeting, &settings)?;
        let roster = job.roster.clone();
        let linker = Linker::new(driver.clone(), roster.clone());
        let started = switchboard.start(job, &settings, linker).map_err(from_bootstrap);
        let (tasks, timeout) = (Arc::<Tasks>::default(), settings.close_timeout);
        let ending = Ending::new(
            driver.clone(),
            switchboard,
            roster.clone(),
            tasks.clone(),
            tether,
            timeout,
        );
        let ending = Arc::new(ending);
        let registered = || exit::end_at_exit(&ending).map_err(cannot("register an exit handler"));
        started.and_then(|()| registered()).inspect_err(|_| ending.fail())?;
        Ok(Arc::new(Self {
            driver,
            settings,
            tasks,
            origin,
            reception: Reception::new(roster.size()),
            roster,
            device: device.map_or_else(OnceLock::new, OnceLock::from),
            ending,
            main_thread: OnceLock::new(),
        }))
    }

    pub(super) fn world(self: Arc<Self>) -> Group {
        let (rank, size) = (self.roster.rank() as usize, self.roster.size() as usize);
        self.main_thread.get_or_init(|| thread::current().id());
        Group::world(self, rank, size)
    }

    /// What carries the link to `peer`, once there has been one.
    pub(crate) fn transport_to(&self, peer: PeerId) -> Option<Transport> {
        self.driver.with(|engine| engine.transport().transport_to(peer))
    }

    /// The RDMA device, port, GID and MTU, if a device is open.
    pub(crate) fn device(&self) -> Option<&str> {
        self.device.get().map(String::as_str)
    }

    /// Equal for ranks that share memory, and the same on every rank.
    pub(crate) fn host_of(&self, peer: PeerId) -> u32 {
        let may_share = peer.0 < self.roster.size()
            && matches!(self.roster.asked_by(peer.0), TransportChoice::Auto | TransportChoice::Shm);
        // The offset keeps a host's number apart from that of a rank that stands alone on it.
        if may_share { u32::MAX - self.roster.host_of(peer.0) } else { peer.0 }
    }

    /// Called by whatever holds an endpoint, as it is dropped. A forked child is not the rank, and
    /// leaks the endpoint so that it ends none of its parent's connections.
    pub(crate) fn leak_if_inherited(self: &Arc<Self>) {
        if self.origin.is_elsewhere() {
            std::mem::forget(self.clone());
        }
    }

    /// Says goodbye, and waits for this rank's sends. Later calls do nothing.
    pub(crate) fn close(&self) -> Result<(), Error> {
        self.ending.close()
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.ending.let_go();
    }
}
