//! Rank 0's side of a meeting at a known address: it collects every rank's bytes and hands them out.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs, UdpSocket};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use socket2::Socket;

use super::attendee::Attendee;
use super::{Exchange, Gathered, Meeting, Vigil};
use crate::error::{Context, name_ranks};
use crate::host::reserve_descriptors;
use crate::net::{Address, Door, Id, Key, Purpose, Ready, Stream, Verdict, Watch};
use crate::settings::Coordinator;
use crate::shortage::Shortage;
use crate::{Error, Rendezvous, Settings};

/// How long a failed meeting stays open, to tell ranks that are still on their way what went wrong.
pub(super) const LINGER: Duration = Duration::from_secs(1);

/// One rank's part of a round.
#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    pub(super) size: u32,
    /// The meeting ends at the earliest of its ranks' deadlines, so each hears who was missing.
    pub(super) time_left: Duration,
    pub(super) bytes: Vec<u8>,
}

pub(super) type Reply = Result<Gathered, String>;

/// A rank of another job finds that this is not its door, and so never knocks.
pub(super) fn door_of(place: &Rendezvous) -> Id {
    (u128::from_le_bytes(*b"the coordinator.") ^ u128::from(place.job)).to_le_bytes()
}

pub(super) fn meet<'a>(
    place: &Rendezvous,
    settings: &Settings,
    vigil: Vigil,
) -> Result<Meeting<'a>, Error> {
    let &Rendezvous { rank, size, .. } = place;
    if size == 1 {
        return Ok(Meeting::alone());
    }
    let (key, coordinator) = match settings.given_secret() {
        Some(secret) => (Key::new(secret.bytes(), &[0; 32]), place.coordinator.clone()),
        None => (Key::same_user(), on_this_host(&place.coordinator)?),
    };
    let place = Rendezvous { coordinator, ..place.clone() };
    if !place.is_chair {
        return Ok(Meeting::new(rank, size, Attendee::join(&place, &key, vigil)?));
    }
    reserve_descriptors(size);
    match listen(&place.coordinator) {
        Ok(listener) => {
            let door = Some(Door::new(door_of(&place), key, vec![listener], size as usize));
            let has_secret = settings.given_secret().is_some();
            let (guests, patience) = (Vec::new(), settings.silence_timeout);
            let chair = Chair { rank, size, door, guests, vigil, patience, has_secret };
            Ok(Meeting::new(rank, size, chair))
        }
        Err(error) => {
            // If what holds the address is another rank 0 of this job, it tells everyone so.
            let rival = (error.kind() == ErrorKind::AddrInUse)
                .then(|| Attendee::join(&place, &key, Vigil::until(Instant::now() + LINGER)).ok());
            let at = &place.coordinator;
            match rival.flatten() {
                Some(rival) => Ok(Meeting::new(rank, size, rival)),
                None if Shortage::of(&error).is_some() => {
                    Err(error).cannot(format!("listen at {at}"))
                }
                None => Err(Error::Startup(format!(
                    "rank {rank} cannot listen at {at}: {error}. Choose another PINWIRE_COORDINATOR"
                ))),
            }
        }
    }
}

#[cfg(feature = "fuzzing")]
pub(super) fn of_two<'a>(stream: Stream, deadline: Instant) -> Meeting<'a> {
    let guests = vec![Guest { rank: 1, stream }];
    let (door, vigil, patience) = (None, Vigil::until(deadline), Duration::ZERO);
    Meeting::new(0, 2, Chair { rank: 0, size: 2, door, guests, vigil, patience, has_secret: true })
}

/// With no secret, only the kernel can vouch for a rank, so the ranks meet at a Unix socket.
fn on_this_host(coordinator: &Coordinator) -> Result<Coordinator, Error> {
    let Coordinator::Network(host, port) = coordinator else { return Ok(coordinator.clone()) };
    let mut addresses = (host.as_str(), 0).to_socket_addrs().into_iter().flatten();
    if addresses.any(|address| UdpSocket::bind(address).is_ok()) {
        return Ok(Coordinator::Local(format!("pinwire-port-{port}")));
    }
    Err(Error::Setting(format!(
        "the coordinator {coordinator} is not on this host, and a job that spans hosts needs a \
         secret: give every rank the same PINWIRE_SECRET or PINWIRE_SECRET_FILE"
    )))
}

fn listen(coordinator: &Coordinator) -> io::Result<Socket> {
    let (host, port) = match coordinator {
        Coordinator::Local(name) => return Address::Local(name.clone()).listen(),
        Coordinator::Network(host, port) => (host.as_str(), *port),
    };
    let at = |ip: IpAddr| Address::Tcp((ip, port).into()).listen();
    let exact = match host {
        "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
        _ => host.parse().ok(),
    };
    if host.contains('%') {
        let address = (host, port).to_socket_addrs()?.next().ok_or(ErrorKind::AddrNotAvailable)?;
        return Address::Tcp(address).listen();
    }
    // A host's own name often resolves to 127.0.1.1, and a service's address to no host at all, so
    // neither says where the other ranks will arrive.
    let candidates = exact.into_iter().chain([Ipv6Addr::UNSPECIFIED.into()]);
    let is_final = |outcome: &io::Result<Socket>| {
        outcome.as_ref().err().is_none_or(|error| {
            matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied)
        })
    };
    candidates.map(at).find(is_final).unwrap_or_else(|| at(Ipv4Addr::UNSPECIFIED.into()))
}

struct Chair {
    rank: u32,
    size: u32,
    /// Closed once every rank has come.
    door: Option<Door>,
    guests: Vec<Guest>,
    vigil: Vigil,
    /// How long the door may lack descriptors.
    patience: Duration,
    has_secret: bool,
}

struct Guest {
    rank: u32,
    stream: Stream,
}

/// Each rank's bytes for one round, as far as they have come.
type Round = Vec<Option<Vec<u8>>>;

impl Exchange for Chair {
    fn all_gather(&mut self, mine: &[u8]) -> Result<Gathered, Error> {
        let reply = self.collect(mine);
        self.announce(&reply).cannot("answer the other ranks")?;
        reply.map_err(Error::Startup)
    }
}

impl Chair {
    fn collect(&mut self, mine: &[u8]) -> Reply {
        let mut round: Round = vec![None; self.size as usize];
        round[self.rank as usize] = Some(mine.to_vec());
        while round.contains(&None) {
            if Instant::now() >= self.vigil.deadline {
                return Err(self.explain_absence(&round));
            }
            let full_since = self.door.as_ref().and_then(Door::full_since);
            if full_since.is_some_and(|since| since.elapsed() >= self.patience) {
                let (rank, shortage) = (self.rank, Shortage::Descriptors);
                return Err(format!(
                    "rank {rank} needs a connection to every rank, but {shortage}"
                ));
            }
            self.vigil.report(|| absentees(&round));
            let mut watch = Watch::default();
            self.guests.iter().for_each(|guest| guest.stream.watch(&mut watch));
            self.door.iter().for_each(|door| door.watch(&mut watch));
            watch.until(self.vigil.next_look());
            let ready = watch.wait().map_err(|error| format!("rank 0 cannot wait: {error}"))?;
            self.admit(&ready);
            for guest in self.guests.iter_mut().filter(|guest| ready.has(&guest.stream.socket)) {
                let rank = guest.rank;
                let left =
                    |error| format!("rank {rank} left during start-up ({error}); see its output");
                if let Some(offer) = guest.stream.receive::<Offer>().map_err(left)? {
                    let theirs = Instant::now().checked_add(offer.time_left);
                    let ours = &mut self.vigil.deadline;
                    *ours = theirs.map_or(*ours, |time| time.min(*ours));
                    record(&mut round, rank, offer)?;
                }
            }
        }
        self.refuse_extras()?;
        self.door = None;
        Ok(round.into_iter().flatten().collect())
    }

    /// A process too many may have come in and not yet spoken. Its bytes would spoil the next round.
    fn refuse_extras(&self) -> Result<(), String> {
        let mut seats: Round = vec![None; self.size as usize];
        for rank in self.guests.iter().map(|guest| guest.rank).chain([self.rank]) {
            seat(&mut seats, rank, Vec::new())?;
        }
        Ok(())
    }

    fn admit(&mut self, ready: &Ready) {
        let Some(door) = &mut self.door else { return };
        for caller in door.advance(ready, Instant::now()) {
            let rank = caller.request.rank;
            let is_joining = caller.request.purpose == Purpose::Join;
            let socket =
                caller.answer(if is_joining { Verdict::Welcome } else { Verdict::Declined });
            self.guests.extend(socket.map(|socket| Guest { rank, stream: Stream::new(socket) }));
        }
    }

    /// Sends `reply` to every guest. One that has gone is noticed in the next round, or by its peers.
    fn announce(&mut self, reply: &Reply) -> io::Result<()> {
        let deadline = if reply.is_ok() { self.vigil.deadline } else { Instant::now() } + LINGER;
        let mut told = 0;
        loop {
            for guest in &mut self.guests[told..] {
                guest.stream.send(reply);
            }
            told = self.guests.len();
            let mut watch = Watch::default();
            let mut is_done = self.door.is_none();
            for guest in self.guests.iter().filter(|guest| guest.stream.has_output()) {
                watch.writable(&guest.stream.socket);
                is_done = false;
            }
            if is_done || Instant::now() >= deadline {
                return Ok(());
            }
            self.door.iter().for_each(|door| door.watch(&mut watch));
            watch.until(deadline);
            let ready = watch.wait()?;
            for guest in self.guests.iter_mut().filter(|guest| ready.has(&guest.stream.socket)) {
                guest.stream.flush();
            }
            self.admit(&ready);
        }
    }

    fn explain_absence(&self, round: &Round) -> String {
        let advice = match self.door.as_ref().map_or(0, |door| door.wrong_keys) {
            0 if !self.has_secret => {
                "A rank on another host cannot join without PINWIRE_SECRET".into()
            }
            0 => "Check that each was started, once, and can reach the coordinator".into(),
            count => format!("{count} callers were turned away: give every rank the same secret"),
        };
        format!("{} did not arrive within PINWIRE_STARTUP_TIMEOUT. {advice}", absentees(round))
    }
}

/// "ranks 1, 3 of 4".
fn absentees(round: &Round) -> String {
    let absent = (0..).zip(round).filter(|(_, bytes)| bytes.is_none()).map(|(rank, _)| rank);
    format!("{} of {}", name_ranks(absent), round.len())
}

fn record(round: &mut Round, rank: u32, offer: Offer) -> Result<(), String> {
    let size = round.len();
    if offer.size as usize != size {
        return Err(format!(
            "rank {rank} was told that the job has {} ranks, and rank 0 that it has {size}: give \
             every rank the same size",
            offer.size
        ));
    }
    seat(round, rank, offer.bytes)
}

fn seat(round: &mut Round, rank: u32, bytes: Vec<u8>) -> Result<(), String> {
    let size = round.len();
    match round.get_mut(rank as usize) {
        None => Err(format!(
            "rank {rank} has come, but rank 0 was told that the job has {size} ranks: give every \
             rank the same size"
        )),
        Some(Some(_)) => {
            Err(format!("two processes claim to be rank {rank}: give each its own rank"))
        }
        Some(entry) => {
            *entry = Some(bytes);
            Ok(())
        }
    }
}
