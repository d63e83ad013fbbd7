//! Runs the ring and its wake-ups, as shipped, through the interleavings and weak-memory outcomes
//! that `loom` finds. The modules beneath them are replaced. A lost wake-up shows as a deadlock.

mod cells;
#[expect(dead_code, unused_imports, reason = "only a channel needs all of it")]
#[path = "../../src/ring/mod.rs"]
mod ring;
#[path = "../../src/signal.rs"]
mod signal;

/// Small enough for a few records to lap the ring and to stop the fences.
mod layout {
    pub(crate) const RING_LINES: usize = 4;
    pub(crate) const MAX_PAYLOAD: usize = 88;
    pub(crate) const FENCED_CHANGES: u64 = 1;
}

/// The light and heavy barriers meet in one atomic, so neither pairs with a full one.
mod barrier {
    use loom::sync::atomic::{AtomicU8, Ordering, fence};

    loom::lazy_static! {
        pub(crate) static ref KERNEL: AtomicU8 = AtomicU8::new(0);
    }

    pub(crate) fn full() {
        fence(Ordering::SeqCst);
    }

    pub(crate) fn light() {
        KERNEL.swap(0, Ordering::AcqRel);
    }

    pub(crate) fn heavy() -> bool {
        light();
        true
    }
}

use std::sync::Arc;
use std::time::{Duration, Instant};

use loom::sync::{Condvar, Mutex};

use crate::cells::Cells;
use crate::ring::{Consumer, Producer};
use crate::signal::{Doorbell, Notifier, Watcher};

/// A rank's doorbell, and the bell that stands for its socket.
#[derive(Clone)]
struct Rank {
    doorbell: Doorbell,
    bell: Arc<(Mutex<bool>, Condvar)>,
}

impl Rank {
    fn new() -> Self {
        Self { doorbell: Doorbell(Cells::new()), bell: Arc::default() }
    }

    fn notify(&self, notifier: &mut Notifier) {
        if notifier.changed().is_some_and(|knocker| self.doorbell.knock(knocker)) {
            *self.bell.0.lock().unwrap() = true;
            self.bell.1.notify_one();
        }
    }

    /// As the transport does, parks the ring and then looks only at the doorbell.
    fn wait(&self, watcher: &mut Watcher, mut is_ready: impl FnMut() -> bool) {
        while !is_ready() {
            watcher.request(0);
            signal::settle([&*watcher]);
            if is_ready() {
                return;
            }
            while self.doorbell.answer().next().is_none() {
                self.sleep();
            }
        }
    }

    fn sleep(&self) {
        self.doorbell.set_asleep(true);
        signal::settle([]);
        if !self.doorbell.has_knocks() {
            let mut has_rung = self.bell.0.lock().unwrap();
            while !std::mem::take(&mut *has_rung) {
                has_rung = self.bell.1.wait(has_rung).unwrap();
            }
            self.doorbell.set_asleep(false);
        }
    }
}

fn signal(may_skip_fences: bool) -> (Notifier, Watcher) {
    let cells = Cells::new();
    (Notifier::new(cells.clone(), may_skip_fences), Watcher::new(cells))
}

/// Payloads of this length are packed, two to a line.
const PACKABLE: usize = 14;

fn header(index: u64) -> [u64; 4] {
    [0, index, 0, 0]
}

/// Sends `payloads` between two ranks that sleep whenever they cannot go on.
fn check(payloads: Vec<Vec<u8>>, may_skip_fences: bool, preemptions: usize) {
    let (payloads, start) = (Arc::new(payloads), Instant::now());
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        assert!(start.elapsed() < Duration::from_secs(300), "the model is too large");
        // Whichever thread made it would otherwise seem to precede the other's use.
        let _ = &*barrier::KERNEL;
        let (cells, sender, receiver) = (Cells::new(), Rank::new(), Rank::new());
        let (mut output, mut input) = (Producer::new(cells.clone()), Consumer::new(cells));
        let (mut sent, mut arrivals) = signal(may_skip_fences);
        let (mut consumed, mut room) = signal(may_skip_fences);

        let sending = loom::thread::spawn({
            let (payloads, sender, receiver) = (payloads.clone(), sender.clone(), receiver.clone());
            move || {
                for (index, payload) in (0..).zip(&*payloads) {
                    sender.wait(&mut room, || match payload.len() {
                        PACKABLE => output.pack(1, &header(index), payload),
                        _ => output.push(1, &header(index), payload),
                    });
                    receiver.notify(&mut sent);
                }
            }
        });
        for (index, payload) in (0..).zip(&*payloads) {
            receiver.wait(&mut arrivals, || {
                let popped = input.pop(|record| {
                    assert_eq!((record.header, record.payload), (header(index), &payload[..]));
                });
                popped.unwrap().is_some()
            });
            if input.has_batch() {
                input.publish();
                sender.notify(&mut consumed);
            }
        }
        sending.join().unwrap();
        assert!(input.is_empty());
    });
}

#[test]
fn no_arrival_is_slept_through_with_fences() {
    check(vec![vec![1], vec![2]], false, 3);
}

#[test]
fn no_arrival_is_slept_through_when_the_sender_stops_fencing() {
    check(vec![vec![1], vec![2], vec![3]], true, 2);
}

#[test]
fn a_full_ring_is_not_overwritten_and_its_sender_is_woken() {
    check(vec![vec![1; 88], vec![2; 88], vec![3]], true, 2);
}

#[test]
fn a_record_that_joins_a_packed_line_is_neither_missed_nor_slept_through() {
    check(vec![vec![1; PACKABLE], vec![2; PACKABLE], vec![3]], false, 2);
    check(vec![vec![1; PACKABLE], vec![2; PACKABLE], vec![3; PACKABLE]], true, 2);
}

#[test]
fn an_old_payload_never_passes_for_a_stamp() {
    // The first record's second line holds the stamp that belongs there one lap later. The third
    // record starts in the last line, and runs on into the slack.
    let forgery = ring::stamp(5, 1, 0).to_ne_bytes().repeat(11);
    check(vec![forgery, vec![2], vec![3; 88]], false, 1);
}
