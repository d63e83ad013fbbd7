use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use pinwire_bootstrap::{
    Connection, Job, LinkError, Linker, Meeting, Parting, Roster, Switchboard,
};

use crate::support::{DEADLINE, settings, start};

#[derive(Debug, PartialEq)]
pub(crate) enum Event {
    Linked(u32, &'static str),
    Parted(u32, Parting),
}

struct Recorder {
    events: Sender<Event>,
    shares_memory: bool,
}

impl Linker for Recorder {
    type Link = &'static str;

    fn loopback(&self) -> io::Result<Self::Link> {
        Ok("loopback")
    }

    fn handshake(
        &self,
        _: u32,
        connection: Connection,
        is_dialler: bool,
    ) -> Result<Self::Link, LinkError> {
        match connection {
            Connection::Local(_) if !self.shares_memory => Err("no memory to share".into()),
            Connection::Local(socket) => trade_roles(socket, is_dialler).map(|()| "local"),
            Connection::Network(socket) => trade_roles(socket, is_dialler).map(|()| "network"),
        }
    }

    fn attach(&self, peer: u32, link: Self::Link) -> io::Result<()> {
        self.events.send(Event::Linked(peer, link)).map_err(io::Error::other)
    }

    fn parted(&self, peer: u32, parting: Parting) {
        self.events.send(Event::Parted(peer, parting)).ok();
    }
}

fn trade_roles(mut socket: impl Read + Write, is_dialler: bool) -> Result<(), LinkError> {
    let mut theirs = [0];
    socket.write_all(&[is_dialler.into()])?;
    socket.read_exact(&mut theirs)?;
    if theirs == [is_dialler.into()] { Err("both sides have one role".into()) } else { Ok(()) }
}

pub(crate) struct Rank {
    pub(crate) roster: Arc<Roster>,
    switchboard: Switchboard,
    events: Receiver<Event>,
}

impl Rank {
    pub(crate) fn dial(&self, peer: u32) {
        self.switchboard.dialler().dial(peer);
    }

    pub(crate) fn next(&self) -> Event {
        self.events.recv_timeout(DEADLINE).unwrap()
    }
}

pub(crate) fn ranks(size: usize, variables: &str) -> Vec<Rank> {
    ranks_where(size, variables, |_| true)
}

fn ranks_where(size: usize, variables: &str, shares_memory: fn(u32) -> bool) -> Vec<Rank> {
    let ranks = Meeting::among_threads(size).unwrap().into_iter().map(|open| {
        let settings = settings(variables).unwrap();
        start(move || {
            let job = Job::join(open(), &settings).unwrap();
            let (roster, (sender, events)) = (job.roster.clone(), channel());
            let recorder = Recorder { events: sender, shares_memory: shares_memory(roster.rank()) };
            let mut switchboard = Switchboard::new().unwrap();
            switchboard.start(job, &settings, recorder).unwrap();
            Rank { roster, switchboard, events }
        })
    });
    ranks.collect::<Vec<_>>().into_iter().map(|finish| finish()).collect()
}

#[test]
fn ranks_that_all_call_each_other_at_once_get_one_link_for_each_pair() {
    for (transport, kind) in [("auto", "local"), ("tcp", "network")].repeat(3) {
        let ranks = ranks(12, &format!("PINWIRE_TRANSPORT={transport}"));
        for (rank, peer) in ranks.iter().flat_map(|rank| (0..12).map(move |peer| (rank, peer))) {
            rank.dial(peer);
        }
        for (me, rank) in (0..).zip(&ranks) {
            let linked = (0..12).map(|_| match rank.next() {
                Event::Linked(peer, link) if link == if peer == me { "loopback" } else { kind } => {
                    peer
                }
                other => panic!("rank {me} saw {other:?}"),
            });
            assert_eq!(linked.collect::<BTreeSet<_>>().len(), 12);
        }
        for Rank { switchboard, events, .. } in ranks {
            switchboard.leave();
            assert!(events.iter().all(|event| matches!(event, Event::Parted(_, Parting::Left))));
        }
    }
}

#[test]
fn ranks_that_cannot_share_memory_fall_back_to_the_network() {
    for diallers in [&[0][..], &[1], &[0, 1]] {
        let ranks = ranks_where(2, "", |rank| rank == 0);
        diallers.iter().for_each(|&rank| ranks[rank].dial(1 - rank as u32));
        assert_eq!(ranks[0].next(), Event::Linked(1, "network"));
        assert_eq!(ranks[1].next(), Event::Linked(0, "network"));
    }
}

#[test]
fn shared_memory_that_was_asked_for_never_falls_back() {
    let ranks = ranks_where(2, "PINWIRE_TRANSPORT=shm", |_| false);
    ranks[0].dial(1);
    let Event::Parted(1, Parting::Unreachable(reason)) = ranks[0].next() else { panic!("linked") };
    assert!(reason.contains("rank 1 on") && reason.contains("no memory to share"), "{reason}");
}

#[test]
fn every_rank_hears_whether_another_left_or_died() {
    let mut ranks = ranks(13, "");
    ranks.pop().unwrap().switchboard.leave();
    ranks.iter().for_each(|rank| assert_eq!(rank.next(), Event::Parted(12, Parting::Left)));
    drop(ranks.remove(0));
    ranks.iter().for_each(|rank| assert_eq!(rank.next(), Event::Parted(0, Parting::Died)));
}

#[test]
fn the_last_two_ranks_hear_of_each_other_though_they_were_never_neighbours() {
    let mut ranks = ranks(8, "");
    let (third, first) = (ranks.remove(3), ranks.remove(0));
    ranks.into_iter().for_each(|rank| rank.switchboard.leave());
    (0..6).for_each(|_| assert!(matches!(first.next(), Event::Parted(_, Parting::Left))));
    drop(third);
    assert_eq!(first.next(), Event::Parted(3, Parting::Died));
}

#[test]
fn a_rank_that_links_and_leaves_at_once_is_attached_before_it_is_reported() {
    for _ in 0..50 {
        let mut ranks = ranks(2, "");
        let hasty = ranks.pop().unwrap();
        hasty.dial(0);
        ranks[0].dial(1);
        assert_eq!(hasty.next(), Event::Linked(0, "local"));
        hasty.switchboard.leave();
        assert_eq!(ranks[0].next(), Event::Linked(1, "local"));
        assert_eq!(ranks[0].next(), Event::Parted(1, Parting::Left));
    }
}
