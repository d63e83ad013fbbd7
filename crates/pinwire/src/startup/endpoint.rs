//! One rank's engine and connections, shared by all of its groups.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use pinwire_bootstrap::settings::TransportChoice;
use pinwire_bootstrap::{Meeting, Roster, Settings, Switchboard};
use pinwire_engine::{Driver, Fault, PeerId};
use pinwire_os::fork::Origin;

use super::linker::Linker;
use super::parts::Parts;
use super::reception::Reception;
use super::{Fabric, Transport, cannot, exit, from_bootstrap};
use crate::collective::Tasks;
use crate::{Error, Group};

pub(crate) struct Endpoint {
    pub(crate) driver: Driver<Fabric>,
    pub(crate) settings: Settings,
    pub(crate) tasks: Tasks,
    pub(crate) origin: Origin,
    pub(super) roster: Arc<Roster>,
    pub(super) device: OnceLock<String>,
    pub(super) reception: Reception,
    /// Gone once closed. It stays locked while closing, so that an exit waits for a close.
    switchboard: Mutex<Option<Switchboard>>,
    /// When this rank gave up, which tells a first failure from those that it causes.
    pub(super) aborted_at: Arc<OnceLock<Instant>>,
}

impl Endpoint {
    /// Joins the job, and returns once this rank may send to any other.
    pub(super) fn start(meeting: Meeting<'_>, settings: Settings) -> Result<Arc<Self>, Error> {
        let (job, Parts { driver, mut switchboard, origin, device }) =
            Parts::join(meeting, &settings)?;
        let roster = job.roster.clone();
        let linker = Linker::new(driver.clone(), roster.clone());
        let started = switchboard.start(job, &settings, linker).map_err(from_bootstrap);
        let switchboard = Mutex::new(Some(switchboard));
        let endpoint = Arc::new(Self {
            driver,
            settings,
            tasks: Tasks::default(),
            origin,
            reception: Reception::new(roster.size()),
            roster,
            device: device.map_or_else(OnceLock::new, OnceLock::from),
            switchboard,
            aborted_at: Arc::default(),
        });
        let registered =
            || exit::close_at_exit(&endpoint).map_err(cannot("register an exit handler"));
        started.and_then(|()| registered()).inspect_err(|_| endpoint.abort())?;
        Ok(endpoint)
    }

    pub(super) fn world(self: Arc<Self>) -> Group {
        let (rank, size) = (self.roster.rank() as usize, self.roster.size() as usize);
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
        let mut open = self.switchboard.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(switchboard) = open.take() else { return Ok(()) };
        self.tasks.wait(&self.driver, self.settings.close_timeout);
        // The switchboard runs on, since a send may still be waiting for its link.
        let outcome = self.driver.close(self.settings.close_timeout);
        switchboard.leave();
        // A peer that called at the last moment has a link that the first close never saw.
        let last = self.driver.close(self.settings.close_timeout.min(Duration::from_secs(1)));
        outcome.and(last).map_err(|fault| self.explain_close(fault))
    }

    /// A peer's id is its rank in the job, which a newcomer does not have.
    fn explain_close(&self, fault: Fault) -> Error {
        let me = self.roster.rank();
        let is_newcomer = matches!(fault,
            Fault::Gone(peer, _) | Fault::Lingering(peer, _) if peer.0 >= self.roster.size());
        let error = crate::explain::explain(me as usize, PeerId::index, fault);
        if !is_newcomer {
            return error;
        }
        let text = "a process from outside its job did not take its last messages";
        Error::new(error.kind(), format_args!("rank {me} has closed, and {text}"))
    }

    /// Ends every link with no goodbye, so that peers see a failure.
    pub(super) fn abort(&self) {
        let mut open = self.switchboard.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(switchboard) = open.take() {
            self.aborted_at.get_or_init(Instant::now);
            drop(switchboard);
            self.driver.abort();
        }
    }

    /// Closes where no caller can be given an error.
    pub(super) fn close_or_warn(&self) {
        if std::thread::panicking() {
            self.abort();
        } else if let Err(error) = self.close() {
            super::warn(error);
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.close_or_warn();
    }
}
