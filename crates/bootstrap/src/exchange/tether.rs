//! What ties a rank to its launcher, and to its place in the job, for as long as it lives.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use pinwire_os::unshared::keep_from_children;

use super::ancestry::{Holder, Place, is_bound};
use super::pmi;
use super::supervision::{Event, Mailbox};
use crate::{Environment, Launcher, Settings};

/// How long a supervisor may take to make room for a report.
const PATIENCE: Duration = Duration::from_secs(10);
/// Bounds a report. A rank that knows of more losses than this is a victim either way.
const MOST_CAUSES: usize = 64;

/// A rank's means of telling its launcher how it ends.
pub struct Tether {
    /// Its name shows this process's descendants that their place is taken.
    socket: UnixDatagram,
    /// That of `pinwire run`, with this process's rank.
    supervisor: Option<(Mailbox, u32)>,
    holder: Option<Holder>,
    is_pmi: bool,
}

impl Tether {
    pub(super) fn new(launcher: &Launcher, settings: &Settings) -> io::Result<Self> {
        let environment = &Environment::current();
        let place = Place::of(settings, environment);
        let (holder, socket) = (place.holder(), place.take()?);
        socket.set_write_timeout(Some(PATIENCE))?;
        keep_from_children(socket.as_raw_fd())?;
        let supervisor = match launcher {
            Launcher::Manual(place) => Mailbox::of_job(&place.coordinator, environment)
                .filter(|mailbox| is_bound(mailbox.address()))
                .map(|mailbox| (mailbox, place.rank)),
            _ => None,
        };
        Ok(Self { socket, supervisor, holder, is_pmi: matches!(launcher, Launcher::Pmi { .. }) })
    }

    /// Says that this rank is about to end its links, when `causes` have failed as far as it knows.
    pub fn report_end(&self, causes: impl IntoIterator<Item = u32>) {
        self.report(Event::Ending(causes.into_iter().take(MOST_CAUSES).collect()));
    }

    /// Says that this rank left in good order, but that another failed to take what it sent.
    pub fn report_let_down(&self, by: u32) {
        self.report(Event::LetDown(by));
    }

    /// Tells the launcher that the process may now end in any way, even with no exit handlers.
    pub fn release(&self) {
        if self.is_pmi {
            pmi::finalize_early();
        }
    }

    pub(super) fn holder(&self) -> Option<Holder> {
        self.holder
    }

    pub(super) fn is_supervised(&self) -> bool {
        self.supervisor.is_some()
    }

    /// A rank's child does not speak for it.
    pub(super) fn report(&self, event: Event) {
        if let (Some((mailbox, rank)), None) = (&self.supervisor, self.holder) {
            mailbox.post(&self.socket, *rank, event);
        }
    }
}
