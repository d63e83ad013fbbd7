//! Shares an engine between threads, and keeps it moving.
//!
//! The engine sits behind one lock, which is never held while sleeping or running the program's
//! code. Whoever waits, polls. At most one thread, the sleeper, sleeps on the transports'
//! descriptors; others park until it has news. The helper thread stands in when no caller
//! is there.

mod alarm;
mod helper;
mod sleep;
mod wait;

use std::os::fd::OwnedFd;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;
use std::{fmt, io, mem};

use pinwire_memory::TypeInfo;
use pinwire_os::lock::BiasedLock;
use rustix::event::{EventfdFlags, eventfd};

pub use self::alarm::Alarm;
use self::alarm::Alarms;
use self::helper::Nap;
use self::sleep::Sleeper;
pub use self::wait::{Patience, Step};
use crate::remote::Site;
use crate::transport::{Transport, Urgency};
use crate::{Address, Arrived, Departure, Engine, Fault, Filter, PeerId};

/// Whether a waiting caller spins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spin {
    /// It yields and then sleeps, as suits ranks that share cores.
    Never,
    /// It spins, then yields, then sleeps.
    Briefly,
    /// It never gives up its core.
    Always,
}

/// How threads wait.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// How callers wait.
    pub spin: Spin,
    /// Whether the helper thread polls all the time.
    pub helper_spins: bool,
    /// How long a wait lasts before it is reported.
    pub stall_after: Duration,
}

/// A shared engine. Its helper thread runs until [`Driver::close`] or [`Driver::abort`].
pub struct Driver<T>(Arc<Shared<T>>);

struct Shared<T> {
    state: BiasedLock<State<T>>,
    /// Wakes the sleeper.
    bell: OwnedFd,
    descriptors: Vec<OwnedFd>,
    late_descriptor: OnceLock<OwnedFd>,
    policy: Policy,
    dial: Box<dyn Fn(PeerId) + Send + Sync>,
    helper: OnceLock<Thread>,
    helper_is_called: AtomicBool,
    helper_handle: Mutex<Option<JoinHandle<()>>>,
}

struct State<T> {
    engine: Engine<T>,
    sleeper: Option<Sleeper>,
    bell_is_rung: bool,
    followers: Vec<Thread>,
    /// Whether a caller has left work unfinished since the helper last looked.
    was_busy: bool,
    nap: Nap,
    alarms: Alarms,
    is_stopped: bool,
}

type Guard<'a, T> = pinwire_os::lock::Guard<'a, State<T>>;

impl<T: Transport + Send + 'static> Driver<T> {
    /// Starts the helper thread. `dial` is called once for each peer that needs a link, outside the
    /// lock, and must not block.
    pub fn start(
        engine: Engine<T>,
        descriptors: Vec<OwnedFd>,
        policy: Policy,
        dial: impl Fn(PeerId) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let state = State {
            engine,
            sleeper: None,
            bell_is_rung: false,
            followers: Vec::new(),
            was_busy: false,
            nap: Nap::None,
            alarms: Alarms::default(),
            is_stopped: false,
        };
        let shared = Arc::new(Shared {
            state: BiasedLock::new(state),
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            descriptors,
            late_descriptor: OnceLock::new(),
            policy,
            dial: Box::new(dial),
            helper: OnceLock::new(),
            helper_is_called: AtomicBool::new(false),
            helper_handle: Mutex::new(None),
        });
        let own = shared.clone();
        let handle = thread::Builder::new().name("pinwire".into()).spawn(move || own.help())?;
        *shared.helper_handle.lock().unwrap_or_else(PoisonError::into_inner) = Some(handle);
        Ok(Self(shared))
    }
}

impl<T: Transport> Driver<T> {
    /// Runs `action`, which must not block or run the program's code, under the lock.
    #[inline(always)]
    pub fn with<R>(&self, action: impl FnOnce(&mut Engine<T>) -> R) -> R {
        let mut state = self.0.lock();
        let result = action(&mut state.engine);
        self.0.unlock(state);
        result
    }

    /// See [`Engine::send_direct`].
    #[inline(always)]
    pub fn send_direct(&self, to: &Address, bytes: &[u8]) -> bool {
        let mut state = self.0.lock();
        let is_sent = state.engine.send_direct(to, bytes, Urgency::Now);
        if state.engine.transport.has_output() {
            self.0.unlock(state);
        }
        is_sent
    }

    /// See [`Engine::receive_ready`].
    #[inline(always)]
    pub fn receive_ready(
        &self,
        filter: &Filter,
        element: &'static TypeInfo,
        into: &mut [u8],
    ) -> Option<Arrived> {
        self.0.lock().engine.receive_ready(filter, element, into, self.0.policy.spin != Spin::Never)
    }

    /// See [`Engine::get_direct`].
    #[inline(always)]
    pub fn get_direct(&self, site: &Site, into: &mut [u8]) -> bool {
        self.0.policy.spin != Spin::Never && self.0.lock().engine.get_direct(site, into)
    }

    /// Lets `action` attach links, and has the engine take them up.
    pub fn with_transport<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let mut state = self.0.lock();
        let result = action(state.engine.transport());
        state.engine.poll();
        // A sleeper armed only the links that were there before.
        self.0.ring(&mut state);
        self.0.unlock(state);
        result
    }

    /// Also sleeps on the descriptor of a transport that was opened late. There is room for one.
    pub fn add_descriptor(&self, descriptor: OwnedFd) {
        self.0.late_descriptor.get_or_init(|| descriptor);
    }

    /// See [`Engine::peer_gone`].
    pub fn peer_gone(&self, peer: PeerId, departure: Departure) {
        self.with(|engine| engine.peer_gone(peer, departure));
    }

    /// How threads wait.
    pub fn policy(&self) -> &Policy {
        &self.0.policy
    }

    /// Says goodbye, waits up to `timeout` for this rank's sends, and stops the helper.
    pub fn close(&self, timeout: Duration) -> Result<(), Fault> {
        self.with(Engine::leave);
        let result = match self.wait_for_links(timeout) {
            None => self.with(|engine| engine.undelivered()).map_or(Ok(()), Err),
            Some(peer) => Err(Fault::Lingering(peer, timeout)),
        };
        self.abort();
        result
    }

    /// Cuts every link with no goodbye, and stops the helper.
    pub fn abort(&self) {
        /// An abort is bounded by the transport. This guards against a device that has hung.
        const LETTING_GO: Duration = Duration::from_secs(5);
        self.with(Engine::abort);
        self.wait_for_links(LETTING_GO);
        let mut state = self.0.lock();
        state.is_stopped = true;
        self.0.ring(&mut state);
        drop(state);
        self.0.call_helper();
        let handle = self.0.helper_handle.lock().unwrap_or_else(PoisonError::into_inner).take();
        // A waker that the helper runs may drop the last handle.
        if let Some(handle) = handle.filter(|helper| helper.thread().id() != thread::current().id())
        {
            drop(handle.join());
        }
    }

    /// Returns a peer whose link outlasted the timeout.
    fn wait_for_links(&self, timeout: Duration) -> Option<PeerId> {
        self.wait(&mut Patience::new(Some(timeout)), &|| (), |engine, _| {
            let moved = engine.poll();
            if engine.lingering_on().is_some() { Step::Pending(moved) } else { Step::Ready(()) }
        });
        self.with(|engine| engine.lingering_on())
    }
}

impl<T: Transport> Shared<T> {
    #[inline(always)]
    fn lock(&self) -> Guard<'_, T> {
        self.state.lock()
    }

    /// Releases the lock, and tells whoever must know what happened under it.
    #[inline(always)]
    fn unlock(&self, mut state: Guard<'_, T>) {
        let has_output = state.engine.has_output();
        let has_news = mem::take(&mut state.engine.core.notices.has_news);
        let is_busy = has_output | (state.engine.core.unfinished > 0);
        if is_busy | has_news | state.has_callouts() {
            state.was_busy |= is_busy;
            let is_helper_needed = is_busy && state.nap == Nap::Long || state.has_idle_tasks();
            if is_helper_needed || state.has_listeners() || state.has_callouts() {
                self.hand_over(state, has_output, has_news, is_helper_needed);
            }
        }
    }

    #[cold]
    fn hand_over(
        &self,
        mut state: Guard<'_, T>,
        has_output: bool,
        has_news: bool,
        needs_helper: bool,
    ) {
        if has_output || has_news && state.sleeper == Some(Sleeper::Caller) {
            self.ring(&mut state);
        }
        if has_news {
            state.wake_followers();
        }
        // While a caller sleeps on the descriptors, the helper need only come back soon.
        let needs_helper = needs_helper
            && (state.nap == Nap::Long || state.nap == Nap::Short && state.sleeper.is_none());
        if needs_helper {
            state.nap = Nap::None;
        }
        self.call_out(state);
        if needs_helper {
            self.call_helper();
        }
    }

    /// Releases the lock, and makes the calls that may not be made under it.
    fn call_out(&self, mut state: Guard<'_, T>) {
        if !state.has_callouts() {
            return;
        }
        let notices = &mut state.engine.core.notices;
        let dials = mem::take(&mut notices.dials);
        // One waker is the common case, and popping it keeps the list's allocation.
        let last = notices.wakers.pop();
        let wakers: Vec<_> = notices.wakers.drain(..).collect();
        drop(state);
        dials.into_iter().for_each(&self.dial);
        for waker in wakers.into_iter().chain(last) {
            // This may be another request's thread, with a slice on loan. It must not unwind.
            drop(panic::catch_unwind(AssertUnwindSafe(|| waker.wake())));
        }
    }
}

impl<T> State<T> {
    #[inline]
    fn has_callouts(&self) -> bool {
        let notices = &self.engine.core.notices;
        !notices.wakers.is_empty() || !notices.dials.is_empty()
    }

    #[inline]
    fn has_listeners(&self) -> bool {
        self.sleeper.is_some() || !self.followers.is_empty()
    }

    /// Whether a future waits for the engine, and so cannot poll it.
    #[inline]
    fn has_idle_tasks(&self) -> bool {
        self.engine.core.notices.wakers_held > 0
    }
}

impl<T> Clone for Driver<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Driver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}
