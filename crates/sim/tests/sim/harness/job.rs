//! Ranks on one fabric, and how an action is carried out.

use std::panic::{self, AssertUnwindSafe};

use pinwire_engine::{Config, Departure, Op, PeerId, SendMode, Target};
use pinwire_memory::{Payload, Pool, Span, lend, lend_mut};
use pinwire_sim::{Chooser, Fabric, Profile};

use super::ledger::{Ledger, Letter};
use super::program::{Action, Holding, Mishap, Way};
use super::rank::Rank;
use super::receiving::BLANK;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Setup {
    pub(crate) ranks: usize,
    pub(crate) profile: Profile,
    pub(crate) budget: usize,
    pub(crate) receive_limit: usize,
    pub(crate) turn: usize,
    pub(crate) has_mishaps: bool,
}

pub(crate) struct Job {
    pub(crate) fabric: Fabric,
    pub(super) chooser: Chooser,
    pub(super) pool: Pool,
    pub(super) ledger: Ledger,
    /// Absent once the program is over.
    pub(super) ranks: Vec<Option<Rank>>,
    /// Ranks that aborted. The model no longer follows them, but their requests must still end.
    pub(super) wrecks: Vec<Rank>,
    /// Printed if the run fails.
    history: Vec<(usize, Action)>,
    pub(super) setup: Setup,
}

impl Job {
    pub(crate) fn new(setup: Setup, pool: Pool, chooser: Chooser) -> Self {
        let Setup { ranks: expected_peers, budget, receive_limit, turn, .. } = setup;
        let (fabric, ports) = Fabric::new(setup.ranks, setup.profile, chooser.clone());
        let ranks = ports.into_iter().map(|port| {
            let (me, pool) = (port.id(), pool.clone());
            Some(Rank::new(port, Config { me, budget, expected_peers, receive_limit, pool, turn }))
        });
        let (ranks, (ledger, wrecks, history)) = (ranks.collect(), Default::default());
        Self { fabric, chooser, pool, ledger, ranks, wrecks, history, setup }
    }

    /// Calls a rank, if it is alive, and audits it.
    pub(super) fn with<R>(
        &mut self,
        rank: usize,
        call: impl FnOnce(&mut Rank, &mut Ledger) -> R,
    ) -> Option<R> {
        let rank = self.ranks[rank].as_mut()?;
        let result = call(rank, &mut self.ledger);
        rank.audit(&mut self.ledger);
        Some(result)
    }

    /// Lets the network move, or a rank poll.
    pub(crate) fn pass_a_moment(&mut self) {
        if self.chooser.one_in(2) && self.fabric.step().is_some() {
            return;
        }
        let (rank, awaits) = (self.chooser.below(self.ranks.len()), self.chooser.one_in(2));
        self.with(rank, |rank, _| {
            let awaited = rank.receives.last().filter(|_| awaits);
            rank.engine.poll_until(awaited.map(|receive| Op::Receive(receive.id)))
        });
    }

    pub(crate) fn act(&mut self, at: usize, action: Action) {
        let Some(rank) = &self.ranks[at] else { return };
        self.history.push((at, action));
        let among = |count: usize| move |index: usize| index.checked_rem(count);
        let (send, receive) = (among(rank.sends.len()), among(rank.receives.len()));
        let claim = among(rank.claims.len());
        match action {
            Action::Send(letter, mode, holding) => self.send(at, letter, mode, holding),
            Action::Receive(filter, way) => self.receive(at, way, |rank, span, ledger| {
                rank.start_receive(filter, way.target, span, ledger);
            }),
            Action::ReceiveClaimed(index, way) => {
                let Some(index) = claim(index) else { return };
                self.receive(at, way, |rank, span, _| {
                    rank.receive_claimed(index, way.target, span)
                });
            }
            Action::Suffer(mishap) => self.suffer(at, mishap),
            _ => drop(self.with(at, |rank, ledger| {
                match action {
                    Action::SendAtOnce(letter, urgency) => {
                        rank.send_at_once(letter, urgency, ledger)
                    }
                    Action::MarkStuck(index) => rank.mark_stuck(send(index)?),
                    Action::FinishSend(index) => _ = rank.finish_send(send(index)?, ledger),
                    Action::CancelSend(index) => rank.cancel_send(send(index)?, ledger),
                    Action::DropSend(index) => assert!(rank.abandon_send(send(index)?, ledger)),
                    Action::ReceiveAtOnce { filter, element, room, is_direct } => {
                        rank.receive_at_once(filter, element, room, is_direct, ledger);
                    }
                    Action::FinishReceive(index) => {
                        _ = rank.finish_receive(receive(index)?, ledger)
                    }
                    Action::CancelReceive(index) => rank.cancel_receive(receive(index)?),
                    Action::GiveUpReceive(index) => rank.give_up_receive(receive(index)?),
                    Action::DropReceive(index) => assert!(rank.abandon_receive(receive(index)?)),
                    Action::Release(index) => rank.release(claim(index)?),
                    Action::Discard(index) => rank.discard(claim(index)?, ledger),
                    _ => unreachable!("{action:?} needs the whole job"),
                }
                Some(())
            })),
        }
    }

    fn buffer(&self, bytes: Vec<u8>, holding: Holding) -> Span {
        let (Holding::Pool | Holding::PoolLoan(_)) = holding else { return bytes.into() };
        let mut span = self.pool.alloc(bytes.len()).expect("memory");
        span.copy_from_slice(&bytes);
        span
    }

    fn send(&mut self, at: usize, letter: Letter, mode: SendMode, holding: Holding) {
        let letter = self.ledger.write(PeerId(at as u32), letter);
        let bytes = self.ledger.bytes(letter);
        let start = |job: &mut Self, parts, mode| {
            job.with(at, |rank, ledger| rank.start_send(letter, parts, mode, ledger));
        };
        if let (Holding::Gathered(count, ends_on_heap), 1..) = (holding, bytes.len()) {
            let parts = bytes.chunks(bytes.len().div_ceil(count)).zip(1..);
            let mut parts = parts.map(|(part, number)| {
                let holding =
                    if ends_on_heap && number == count { Holding::Heap } else { Holding::Pool };
                self.buffer(part.to_vec(), holding)
            });
            let head = Payload::Owned(parts.next().expect("there are bytes"));
            let tail = parts.map(Into::into).collect();
            return start(self, (head, tail), SendMode { gift: false, ..mode });
        }
        let bytes = self.buffer(bytes, holding);
        let (Holding::Loan(moments) | Holding::PoolLoan(moments)) = holding else {
            return start(self, (Payload::Owned(bytes), Vec::new()), mode);
        };
        let lets_go = |rank: &mut Rank, ledger: &mut Ledger| {
            let last = rank.sends.len() - 1;
            rank.finish_send(last, ledger) || rank.abandon_send(last, ledger)
        };
        lend(&bytes, |loan| {
            self.guard_loan(|job| {
                start(job, (Payload::Lent(loan), Vec::new()), mode);
                job.with(at, |rank, _| rank.mark_stuck(rank.sends.len() - 1));
                (0..moments).for_each(|_| job.pass_a_moment());
                while job.with(at, lets_go) == Some(false) {
                    job.fabric.heal();
                    job.pass_a_moment();
                }
            });
        });
    }

    fn receive(&mut self, at: usize, way: Way, start: impl FnOnce(&mut Rank, Span, &mut Ledger)) {
        let is_given = matches!(way.target, Target::Given(_));
        let mut bytes = self.buffer(vec![BLANK; if is_given { way.room } else { 0 }], way.holding);
        let start =
            |job: &mut Self, span| _ = job.with(at, |rank, ledger| start(rank, span, ledger));
        let (Holding::Loan(moments) | Holding::PoolLoan(moments), true) = (way.holding, is_given)
        else {
            return start(self, bytes);
        };
        let unwinds = self.chooser.one_in(3);
        let lets_go = |rank: &mut Rank, ledger: &mut Ledger| {
            let last = rank.receives.len() - 1;
            !unwinds && rank.finish_receive(last, ledger) || rank.abandon_receive(last)
        };
        lend_mut(&mut bytes, |loan| {
            self.guard_loan(|job| {
                start(job, loan);
                (0..moments).for_each(|_| job.pass_a_moment());
                while job.with(at, lets_go) == Some(false) {
                    job.fabric.heal();
                    job.pass_a_moment();
                }
            });
        });
    }

    /// A failure must reach the test, which it would not if a loan escaped and ended the process.
    fn guard_loan(&mut self, body: impl FnOnce(&mut Self)) {
        if let Err(cause) = panic::catch_unwind(AssertUnwindSafe(|| body(self))) {
            self.ranks.clear();
            panic::resume_unwind(cause);
        }
    }

    fn suffer(&mut self, at: usize, mishap: Mishap) {
        let me = PeerId(at as u32);
        let everyone = (0..self.ranks.len() as u32).map(PeerId);
        match mishap {
            Mishap::Leave => {
                everyone.for_each(|peer| self.ledger.excuse(peer, me));
                self.with(at, |rank, _| {
                    rank.engine.leave();
                    rank.model.leave();
                });
            }
            Mishap::Exit => {
                let has_left =
                    |rank: &mut Rank| rank.model.is_leaving && rank.engine.lingering_on().is_none();
                self.ranks[at]
                    .take_if(has_left)
                    .into_iter()
                    .for_each(|rank| rank.assert_all_ended());
            }
            Mishap::Crash | Mishap::Abort => {
                everyone.for_each(|peer| self.break_off(me, peer));
                if let (Some(mut rank), Mishap::Abort) = (self.ranks[at].take(), mishap) {
                    rank.engine.abort();
                    self.wrecks.push(rank);
                }
            }
            Mishap::Sever(peer) | Mishap::Evict(peer) if peer == me => {}
            Mishap::Sever(peer) => {
                self.break_off(me, peer);
                self.fabric.sever(me, peer);
            }
            Mishap::Evict(peer) => {
                self.break_off(me, peer);
                let departure = Departure::Failed("it is silent".into());
                self.with(at, |rank, ledger| rank.hear_of(peer, departure, ledger));
            }
            Mishap::Isolate => self.fabric.partition(&[me]),
            Mishap::Heal => self.fabric.heal(),
            Mishap::HearOf(peer) if self.ranks[peer.index()].is_some() => {}
            Mishap::HearOf(peer) => {
                self.with(at, |rank, ledger| rank.hear_of(peer, Departure::Exited, ledger));
            }
        }
    }

    fn break_off(&mut self, a: PeerId, b: PeerId) {
        self.ledger.excuse(a, b);
        self.ledger.excuse(b, a);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{:?}", self.setup);
            self.history.iter().for_each(|(rank, action)| eprintln!("rank {rank}: {action:?}"));
        }
    }
}
