//! How a rank stops watching a ring and still misses nothing.
//!
//! It asks to be told of the next change ([`Watcher`]), fences, and looks once more. The peer makes
//! its change, fences, and looks for a request ([`Notifier`]). So either the rank sees the change,
//! or the peer sees the request and marks the rank's [`Doorbell`], which every poll looks at. The
//! doorbell is watched in the same way: if the rank said that it is asleep, the peer rings its socket.
//!
//! A fence after each message would make the sender wait for every cache line to come back. So a
//! notifier that has gone a while with no request says that it has stopped fencing, and the watcher
//! has the kernel do it instead. Ranks that often sleep never pay for that system call. A
//! watcher that is denied the call has the notifier fence for good.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::barrier;
use crate::cells::Cells;
use crate::layout::FENCED_CHANGES;

/// The watcher's latest request: a count, and the knocker to use.
const REQUEST: usize = 0;
/// Set by the notifier while it uses only the light barrier.
const IS_UNFENCED: usize = 8;
/// Set by a watcher that has lost the heavy barrier.
const NEEDS_FENCES: usize = 16;
pub(crate) const SIGNAL_SIZE: usize = 128;

/// One bit for each knocker that was used.
const KNOCKS: usize = 0;
const IS_ASLEEP: usize = 8;
pub(crate) const DOORBELL_SIZE: usize = 128;
/// Peers whose ids are equal modulo this share a knocker.
pub(crate) const KNOCKERS: usize = u64::BITS as usize;

/// The side that waits for a change.
#[derive(Debug)]
pub(crate) struct Watcher {
    cells: Cells<SIGNAL_SIZE>,
    requests: u64,
}

impl Watcher {
    pub(crate) fn new(cells: Cells<SIGNAL_SIZE>) -> Self {
        Self { cells, requests: 0 }
    }

    /// Asks for one knock after the next change. It holds once [`settle`] has been called.
    pub(crate) fn request(&mut self, knocker: usize) {
        self.requests += KNOCKERS as u64;
        // Release: pairs with `Notifier::changed`, so that the knock follows our last answer.
        self.cells.word(REQUEST).store(self.requests | (knocker % KNOCKERS) as u64, Release);
    }

    fn is_unfenced(&self) -> bool {
        // Acquire: pairs with `Notifier::grant`, to see what was changed without a fence.
        self.cells.word(IS_UNFENCED).load(Acquire) != 0
    }
}

/// After this, any change that a fresh look misses will be followed by the knock that was
/// requested, and any knock that a fresh look misses will see the doorbell as it is now.
pub(crate) fn settle<'a>(watchers: impl IntoIterator<Item = &'a Watcher>) {
    // Pairs with the full barriers of `Notifier::changed` and `Doorbell::is_asleep`.
    barrier::full();
    let mut unfenced = watchers.into_iter().filter(|watcher| watcher.is_unfenced()).peekable();
    if unfenced.peek().is_some() && !barrier::heavy() {
        // Relaxed: a notifier that misses it only costs another wait.
        unfenced.for_each(|watcher| watcher.cells.word(NEEDS_FENCES).store(1, Relaxed));
    }
}

/// The side that makes changes.
#[derive(Debug)]
pub(crate) struct Notifier {
    cells: Cells<SIGNAL_SIZE>,
    granted: u64,
    /// How many more changes are fenced, unless a request comes first.
    fences_left: u64,
    may_skip_fences: bool,
}

impl Notifier {
    /// Fences may be skipped only if both processes have the asymmetric barrier.
    pub(crate) fn new(cells: Cells<SIGNAL_SIZE>, may_skip_fences: bool) -> Self {
        Self { cells, granted: 0, fences_left: FENCED_CHANGES, may_skip_fences }
    }

    /// Follows each change. Returns the knocker to use, if the watcher asked for a knock.
    #[inline(always)]
    pub(crate) fn changed(&mut self) -> Option<usize> {
        if self.fences_left == 0 {
            barrier::light();
        } else {
            self.fence();
        }
        // Acquire: pairs with `Watcher::request`.
        let request = self.cells.word(REQUEST).load(Acquire);
        (request != self.granted).then(|| self.grant(request))
    }

    fn fence(&mut self) {
        self.fences_left -= u64::from(self.may_skip_fences);
        if self.fences_left == 0 {
            // Relaxed: by the barrier below, `settle` sees this or we see its request.
            self.cells.word(IS_UNFENCED).store(1, Relaxed);
        }
        barrier::full();
    }

    #[cold]
    fn grant(&mut self, request: u64) -> usize {
        if self.fences_left == 0 {
            // Release: pairs with `Watcher::is_unfenced`.
            self.cells.word(IS_UNFENCED).store(0, Release);
            // Relaxed: see `settle`.
            self.may_skip_fences &= self.cells.word(NEEDS_FENCES).load(Relaxed) == 0;
        }
        (self.granted, self.fences_left) = (request, FENCED_CHANGES);
        request as usize % KNOCKERS
    }
}

/// The one line by which all of a rank's peers get its attention.
///
/// Only its owner says whether it is asleep, so a peer that stops halfway through waking it cannot
/// keep others from doing so.
#[derive(Clone, Debug)]
pub(crate) struct Doorbell(pub(crate) Cells<DOORBELL_SIZE>);

impl Doorbell {
    /// Says whether the owner must also be woken.
    pub(crate) fn knock(&self, knocker: usize) -> bool {
        // Release: pairs with `answer`.
        self.0.word(KNOCKS).fetch_or(1 << knocker, Release);
        self.is_asleep()
    }

    /// Whether the owner may miss what this thread has just stored, unless it is woken.
    pub(crate) fn is_asleep(&self) -> bool {
        // Pairs with `settle`, and orders the relaxed load.
        barrier::full();
        self.0.word(IS_ASLEEP).load(Relaxed) != 0
    }

    /// Falling asleep holds once [`settle`] has been called.
    pub(crate) fn set_asleep(&self, is_asleep: bool) {
        // Relaxed: ordered by `settle`.
        self.0.word(IS_ASLEEP).store(is_asleep.into(), Relaxed);
    }

    #[inline]
    pub(crate) fn has_knocks(&self) -> bool {
        // Relaxed: a hint, except after `settle`, which orders it.
        self.0.word(KNOCKS).load(Relaxed) != 0
    }

    /// Takes the knockers that were used. Each has spent a request.
    pub(crate) fn answer(&self) -> impl Iterator<Item = usize> + use<> {
        // Acquire: pairs with `knock`.
        let knocks = self.0.word(KNOCKS).swap(0, Acquire);
        (0..KNOCKERS).filter(move |knocker| knocks >> knocker & 1 != 0)
    }
}
