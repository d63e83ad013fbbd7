//! The life of an access, from its start to its end.

use std::mem;
use std::task::Waker;

use pinwire_memory::{Payload, RegionId};

use super::serve::Duty;
use super::{Access, AccessId, Remote, Verb, WindowKey};
use crate::engine::Core;
use crate::transport::Transport;
use crate::{Departure, Engine, Fault, PeerId};

/// A direct get polls for nothing else, so one in this many takes the long way.
const GETS_A_ROUND: u8 = 32;

/// Where an access goes.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// This rank's own part of the window, which it has not released.
    pub window: RegionId,
    /// Whose part to reach.
    pub owner: PeerId,
    /// How.
    pub path: Path,
    /// The first byte. The caller has checked that the access lies inside.
    pub offset: usize,
}

/// How a peer's part of a window is reached.
#[derive(Clone, Copy, Debug)]
pub enum Path {
    /// By the NIC, on the link to this peer: the owner, or this rank for its loopback.
    Nic(PeerId, WindowKey),
    /// By frames, which give the owner's name for its part.
    Frames(RegionId),
}

#[derive(Debug)]
pub(crate) struct Pending {
    pub(crate) site: Site,
    pub(super) verb: Verb,
    /// Empty while a NIC has it.
    pub(super) data: Payload,
    /// How many of its bytes frames have carried.
    pub(super) carried: usize,
    pub(crate) result: Option<Result<u64, Fault>>,
    pub(crate) waker: Option<Waker>,
    is_loan: bool,
    /// Nobody will finish it, so it is removed when it ends.
    is_abandoned: bool,
    /// Its window was released before it ended, and stays open for it.
    holds_window: bool,
}

impl Remote {
    /// An entry with no data, result or waker.
    #[inline(always)]
    fn new_access(&mut self, site: Site, verb: Verb, is_loan: bool) -> AccessId {
        let id = self.spare.take().unwrap_or_else(|| self.add_entry(site, verb));
        let pending = &mut self.accesses[id.0];
        (pending.site, pending.verb, pending.is_loan) = (site, verb, is_loan);
        (pending.carried, pending.holds_window) = (0, false);
        id
    }

    fn add_entry(&mut self, site: Site, verb: Verb) -> AccessId {
        AccessId(self.accesses.insert(Pending {
            site,
            verb,
            data: Payload::default(),
            carried: 0,
            result: None,
            waker: None,
            is_loan: false,
            is_abandoned: false,
            holds_window: false,
        }))
    }

    /// Has each unfinished access through `window` hold it open, and counts them.
    pub(super) fn leave_to_accesses(&mut self, window: RegionId) -> usize {
        let mut count = 0;
        for (key, pending) in &mut self.accesses {
            let is_unfinished = pending.result.is_none() && self.spare != Some(AccessId(key));
            if is_unfinished && pending.site.window == window {
                pending.holds_window = true;
                count += 1;
            }
        }
        count
    }
}

impl<T: Transport> Engine<T> {
    /// Starts an access. `data` is as in [`Access::data`].
    #[inline(always)]
    pub fn start_access(&mut self, site: Site, verb: Verb, data: Payload) -> AccessId {
        let core = &mut self.core;
        let id = core.remote.new_access(site, verb, data.is_loan());
        core.unfinished += 1;
        match (core.reach(site.owner), site.path) {
            (Err(fault), _) => {
                core.remote.accesses[id.0].data = data;
                core.end_access(id, Err(fault));
            }
            (Ok(_), Path::Frames(window)) => {
                core.remote.accesses[id.0].data = data;
                core.assign(site.owner, Duty::Request(window, id));
            }
            (Ok(owner), Path::Nic(link, key)) => {
                owner.dealings.at_nic += 1;
                core.reads += 1;
                let access = Access { id, verb, key, offset: site.offset, data };
                if let Err(refused) = self.transport.access(link, access) {
                    core.back_from_nic(refused, None);
                }
            }
        }
        self.pump();
        id
    }

    /// Tries a get of which the engine keeps no record. If this returns `false`, start the same get
    /// as an access, and keep the window until that has started.
    #[inline(always)]
    pub fn get_direct(&mut self, site: &Site, into: &mut [u8]) -> bool {
        let (Path::Nic(link, key), remote) = (site.path, &mut self.core.remote) else {
            return false;
        };
        remote.gets = remote.gets.wrapping_add(1);
        if remote.gets.is_multiple_of(GETS_A_ROUND) {
            remote.has_missed = false;
            return false;
        }
        // A miss may cost a second read, so the rest of its round does not try.
        let is_done = !remote.has_missed
            && self.core.reach(site.owner).is_ok()
            && self.transport.get_briefly(link, key, site.offset, into);
        self.core.remote.has_missed = !is_done;
        is_done
    }

    /// The data, and an atomic's old value or a fault, if the access has ended. Its id is then spent.
    #[inline(always)]
    pub fn finish_access(&mut self, id: AccessId) -> Option<(Payload, Result<u64, Fault>)> {
        let remote = &mut self.core.remote;
        let pending = &mut remote.accesses[id.0];
        let result = pending.result.take()?;
        let data = mem::take(&mut pending.data);
        if let Some(older) = remote.spare.replace(id) {
            remote.accesses.remove(older.0);
        }
        Some((data, result))
    }

    /// Lets an access go on with nobody to finish it, and spends its id. While it has a loan,
    /// nothing changes and this returns `false`: poll, and try again.
    pub fn abandon_access(&mut self, id: AccessId) -> bool {
        if self.finish_access(id).is_some() {
            return true;
        }
        let pending = &mut self.core.remote.accesses[id.0];
        if pending.is_loan {
            return false;
        }
        pending.is_abandoned = true;
        let waker = pending.waker.take();
        self.core.wake(waker);
        true
    }
}

impl Core {
    /// See [`Sink::access_ended`](crate::transport::Sink::access_ended).
    #[inline(always)]
    pub(crate) fn back_from_nic(&mut self, access: Access, outcome: Option<u64>) {
        let pending = &mut self.remote.accesses[access.id.0];
        // It is empty, and dropping it would be a call.
        mem::forget(mem::replace(&mut pending.data, access.data));
        let id = pending.site.owner;
        let owner = self.peers.entry(id);
        // A link that closed has forgotten its count.
        owner.dealings.at_nic = owner.dealings.at_nic.saturating_sub(1);
        self.reads -= 1;
        let result = outcome.ok_or_else(|| {
            let failed = || Departure::Failed("the RDMA link to its window has failed".into());
            Fault::Gone(id, owner.departure.clone().unwrap_or_else(failed))
        });
        self.end_access(access.id, result);
        if self.is_leaving_peer(id) {
            self.list_output(id);
        }
    }

    /// The access must be in none of its owner's lists.
    #[inline(always)]
    pub(super) fn end_access(&mut self, id: AccessId, result: Result<u64, Fault>) {
        let pending = &mut self.remote.accesses[id.0];
        let held = pending.holds_window.then_some(pending.site.window);
        let waker = pending.waker.take();
        pending.result = Some(result);
        if pending.is_abandoned {
            self.remote.accesses.remove(id.0);
        }
        self.note_end(waker);
        if let Some(window) = held {
            self.let_go_of_window(window);
        }
    }

    /// Fails the accesses that wait for a peer that has gone, and stops keeping windows for it.
    pub(crate) fn end_dealings(&mut self, id: PeerId, fault: &Fault) {
        let dealings = &mut self.peers.entry(id).dealings;
        let unsent = mem::take(&mut dealings.duties).into_iter().filter_map(Duty::access);
        for access in mem::take(&mut dealings.unanswered).into_iter().chain(unsent) {
            self.end_access(access, Err(fault.clone()));
        }
        for window in self.remote.windows.keys().copied().collect::<Vec<_>>() {
            self.take_release(id, window);
        }
    }
}
