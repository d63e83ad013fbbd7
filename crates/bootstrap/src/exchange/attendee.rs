//! Every other rank's side of a meeting at a known address.

use std::io::{self, ErrorKind};
use std::net::ToSocketAddrs;
use std::time::{Duration, Instant};

use super::coordinator::{LINGER, Offer, Reply, door_of};
use super::{Exchange, Gathered, Vigil};
use crate::error::Context;
use crate::net::{Address, Dial, Key, Purpose, Reason, Request, Stream, Verdict, Watch};
use crate::settings::Coordinator;
use crate::shortage::check_room;
use crate::{Error, Rendezvous};

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// The kernel's own retries grow far apart, so a host that comes up late is found sooner by a new call.
const CONNECT_TIME: Duration = Duration::from_secs(5);

pub(super) struct Attendee {
    size: u32,
    stream: Stream,
    deadline: Instant,
}

impl Attendee {
    /// Calls until rank 0 answers, since it may start last and its name may not resolve until then.
    pub(super) fn join(place: &Rendezvous, key: &Key, mut vigil: Vigil) -> Result<Self, Error> {
        let Rendezvous { rank, size, coordinator, .. } = place;
        let request = Request { rank: *rank, purpose: Purpose::Join };
        let action = format!("join rank 0 at {coordinator}");
        check_room(1).cannot(&action)?;
        let (started, deadline, mut shortage) = (Instant::now(), vigil.deadline, None);
        loop {
            let problem = match resolve(coordinator) {
                Err(error) => error.to_string(),
                Ok(addresses) => {
                    let connect_by = Instant::now() + CONNECT_TIME;
                    let dial = Dial::start(key, door_of(place), request, addresses, connect_by);
                    match dial.finish(deadline).cannot(&action)? {
                        Ok((Verdict::Welcome, socket)) => {
                            return Ok(Self { size: *size, stream: Stream::new(socket), deadline });
                        }
                        Ok(_) => "it declined".into(),
                        Err(failure) if failure.reason == Reason::Incompatible => {
                            return Err(failure).cannot(action);
                        }
                        Err(failure) if failure.reason == Reason::Short => {
                            shortage.insert(failure).to_string()
                        }
                        Err(failure) => match shortage {
                            // It has given up, and had no way to say so.
                            Some(cause) if failure.reason == Reason::Absent => {
                                return Err(cause).cannot(action);
                            }
                            _ => failure.to_string(),
                        },
                    }
                }
            };
            let pause = (started.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            if Instant::now() + pause >= deadline {
                return Err(Error::Startup(format!(
                    "rank {rank} cannot {action} within PINWIRE_STARTUP_TIMEOUT ({problem}). Check \
                     that rank 0 was started on that host, that no firewall is in the way, and that \
                     no other process has taken rank {rank}"
                )));
            }
            vigil.report(|| format!("rank 0 at {coordinator} ({problem})"));
            std::thread::sleep(pause);
        }
    }

    #[cfg(feature = "fuzzing")]
    pub(super) fn of_two(stream: Stream, deadline: Instant) -> Self {
        Self { size: 2, stream, deadline }
    }

    fn round(&mut self, mine: &[u8]) -> io::Result<Reply> {
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        self.stream.send(&Offer { size: self.size, time_left, bytes: mine.to_vec() });
        let deadline = self.deadline + 2 * LINGER;
        loop {
            if let Some(reply) = self.stream.receive()? {
                return Ok(reply);
            }
            if Instant::now() >= deadline {
                return Err(ErrorKind::TimedOut.into());
            }
            let mut watch = Watch::default();
            self.stream.watch(&mut watch);
            watch.until(deadline);
            watch.wait()?;
            self.stream.flush();
        }
    }
}

impl Exchange for Attendee {
    fn all_gather(&mut self, mine: &[u8]) -> Result<Gathered, Error> {
        let lost =
            |error| format!("rank 0 stopped answering during start-up ({error}); see its output");
        self.round(mine).map_err(lost).and_then(|reply| reply).map_err(Error::Startup)
    }
}

fn resolve(coordinator: &Coordinator) -> io::Result<Vec<Address>> {
    match coordinator {
        Coordinator::Local(name) => Ok(vec![Address::Local(name.clone())]),
        Coordinator::Network(host, port) => {
            Ok((host.as_str(), *port).to_socket_addrs()?.map(Address::Tcp).collect())
        }
    }
}
