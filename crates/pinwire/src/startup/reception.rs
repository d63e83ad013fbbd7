//! Links this rank to a process of another job, on the engine that it already has.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};

use pinwire_bootstrap::settings::TransportChoice;
use pinwire_bootstrap::{Connection, Introduction, Line, LinkError, Lookout, Meeting, Parting};
use pinwire_engine::{Context, Departure, PeerId};
use pinwire_runtime::Driver;

use super::fabric::{Fabric, Link};
use super::{Endpoint, GroupContext, cannot, from_bootstrap, linker, verbs};
use crate::{Error, Group};

/// What an endpoint needs for newcomers. None of it costs anything before the first.
pub(super) struct Reception {
    next_id: AtomicU32,
    lookout: Mutex<Option<Arc<Lookout>>>,
    /// The names of this endpoint's own lobbies.
    lobbies: Mutex<Vec<String>>,
    /// Whether a device has been looked for since start-up. Locked meanwhile.
    has_sought_device: Mutex<bool>,
    fallback_warning: Once,
}

impl Reception {
    pub(super) fn new(ranks: u32) -> Self {
        let (lookout, lobbies, has_sought_device) = Default::default();
        Self {
            next_id: ranks.into(),
            lookout,
            lobbies,
            has_sought_device,
            fallback_warning: Once::new(),
        }
    }
}

impl Endpoint {
    /// Makes the link and the group of two. The handshake, which waits for the other process, does
    /// not keep the endpoint open.
    pub(crate) fn meet(this: &Weak<Self>, mut introduction: Introduction) -> Result<Group, Error> {
        let action = "make a link to the other process";
        let open = || this.upgrade().ok_or("this one is closing").map_err(cannot(action));
        if let Some(lobby) = &introduction.lobby
            && open()?.lobbies().contains(lobby)
        {
            // Both ends have one context, so one engine could not tell their groups apart.
            let alone = Meeting::supplied(0, 1, |mine| Ok(vec![mine.to_vec()]));
            let apart = Self::start(alone.map_err(from_bootstrap)?, open()?.settings.clone())?;
            return Self::meet(&Arc::downgrade(&apart), introduction);
        }
        open()?.lookout().map_err(cannot("start a thread"))?;
        let link = Self::link(&open, &mut introduction).map_err(cannot(action))?;
        let (rank, context) = (introduction.is_dialler().into(), Context(introduction.nonce & !1));
        let endpoint = open()?;
        let context = GroupContext::expect(&endpoint, context);
        let guest = endpoint.admit(link, introduction.into_line()).map_err(cannot(action))?;
        let mut members = [guest; 2];
        members[rank] = PeerId(endpoint.roster.rank());
        Ok(Group::new(endpoint, context, rank, members.into()))
    }

    pub(crate) fn lobbies(&self) -> MutexGuard<'_, Vec<String>> {
        self.reception.lobbies.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn link(
        open: &impl Fn() -> Result<Arc<Self>, Error>,
        introduction: &mut Introduction,
    ) -> Result<Link, LinkError> {
        let (choice, is_dialler) = (introduction.transport, introduction.is_dialler());
        loop {
            match introduction.connect()? {
                Connection::Local(socket) => {
                    let shm = open()?.driver.with(|engine| engine.transport().handshakers().0);
                    match shm.handshake(socket, is_dialler) {
                        Err(error) if choice == TransportChoice::Auto => {
                            tracing::warn!(%error, "cannot share memory, so trying the network");
                        }
                        link => return Ok(Link::Shm(Box::new(link?))),
                    }
                }
                Connection::Network(socket) => {
                    let verbs = open()?.verbs_for(introduction)?;
                    let warn = |error: LinkError| {
                        let Ok(endpoint) = open() else { return };
                        let text = format!("a newcomer's link uses TCP instead of verbs: {error}");
                        endpoint.reception.fallback_warning.call_once(|| super::warn(text));
                    };
                    return linker::over_network(choice, verbs.as_ref(), socket, is_dialler, warn);
                }
            }
        }
    }

    /// A job on one host opens no device at start-up, so the first far newcomer has that done.
    fn verbs_for(&self, other: &Introduction) -> Result<Option<verbs::Handshaker>, LinkError> {
        let is_required = other.transport == TransportChoice::Verbs;
        let is_wanted = is_required || other.transport == TransportChoice::Auto && !other.is_near;
        let sought = &self.reception.has_sought_device;
        let mut has_sought = sought.lock().unwrap_or_else(PoisonError::into_inner);
        if is_wanted && self.device.get().is_none() && (is_required || !*has_sought) {
            if let Some(verbs) =
                verbs::open_device(&self.settings, self.roster.rank(), is_required)?
            {
                self.driver.add_descriptor(verbs.descriptor().try_clone_to_owned()?);
                self.device.get_or_init(|| verbs.describe().to_string());
                self.driver.with_transport(|fabric| fabric.add_verbs(verbs));
            }
            *has_sought = true;
        }
        Ok(self.driver.with(|engine| engine.transport().handshakers().1))
    }

    /// Starts it if need be. That comes before any newcomer, who could not be told of a failure later.
    pub(crate) fn lookout(&self) -> io::Result<Arc<Lookout>> {
        let mut lookout = self.reception.lookout.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(lookout) = &*lookout {
            return Ok(lookout.clone());
        }
        let driver = self.driver.clone();
        let started = Lookout::start(move |id| report_end(&driver, PeerId(id)))?;
        Ok(lookout.insert(started.into()).clone())
    }

    fn admit(&self, link: Link, line: Line) -> io::Result<PeerId> {
        let next_id = &self.reception.next_id;
        // Relaxed: the number orders nothing.
        let id = next_id.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |id| id.checked_add(1));
        let guest = PeerId(id.map_err(|_| io::Error::other("every peer id has been used"))?);
        let lookout = self.lookout()?;
        // Under the engine's lock, so that the lookout cannot report a line that is not yet in place.
        self.driver.with_transport(|fabric| {
            lookout.watch(guest.0, &line)?;
            fabric.attach(guest, link)?;
            fabric.lines.insert(guest, line);
            io::Result::Ok(())
        })?;
        self.driver.with(|engine| engine.admit_guest(guest));
        Ok(guest)
    }
}

fn report_end(driver: &Driver<Fabric>, guest: PeerId) {
    driver.with(|engine| {
        let departure = match engine.transport().lines.remove(&guest).map(Line::parting) {
            Some(Parting::Died) => Departure::Exited,
            Some(_) => Departure::Failed("its host was silent for PINWIRE_SILENCE_TIMEOUT".into()),
            // The engine has forgotten the guest since.
            None => return,
        };
        engine.peer_gone(guest, departure);
    });
}
