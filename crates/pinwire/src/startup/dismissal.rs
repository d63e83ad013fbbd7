//! Closes a group, which ends the link to a newcomer that no other group has.
//!
//! The newcomer is told the truth by the same rules as a rank, in [`ending`](super::ending).

use std::sync::{Arc, Weak};
use std::task::Wake;
use std::thread;
use std::time::Instant;

use pinwire_engine::{Context, PeerId};

use super::Endpoint;
use super::ending::{Ending, HOLD};

impl Endpoint {
    /// Acts on the drop of a group's last handle.
    pub(crate) fn drop_group(&self, context: Context, members: &[PeerId]) {
        let newcomer = members.iter().find(|peer| peer.0 >= self.roster.size());
        let is_there = |&peer| self.driver.with(|engine| engine.departure(peer).is_none());
        // Another thread's return does not end the rank, and a busy server needs its links back.
        let may_end_rank = || self.main_thread.get() == Some(&thread::current().id());
        if newcomer.is_some_and(is_there) && may_end_rank() && !thread::panicking() {
            let dismissal = Dismissal { ending: Arc::downgrade(&self.ending), context };
            self.driver.set_alarm(Instant::now() + HOLD, Arc::new(dismissal).into());
        } else {
            self.close_group(context);
        }
    }

    /// Closes a group at once. A second call does nothing.
    pub(crate) fn close_group(&self, context: Context) {
        match thread::panicking() {
            true => self.driver.with(|engine| engine.desert_group(context)),
            false => self.driver.with(|engine| engine.close_group(context)),
        }
    }
}

struct Dismissal {
    ending: Weak<Ending>,
    context: Context,
}

impl Wake for Dismissal {
    fn wake(self: Arc<Self>) {
        if let Some(ending) = self.ending.upgrade() {
            ending.driver.with(|engine| engine.close_group(self.context));
        }
    }
}
