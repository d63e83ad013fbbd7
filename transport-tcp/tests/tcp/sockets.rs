//! What is particular to TCP, seen from a bare socket at the link's far end.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::Duration;

use pinwire_engine::transport::{Frames, Header, Limits, PeerId, ReadId, Sink, StreamId, Urgency};
use pinwire_memory::Span;
use pinwire_sim::conformance::{TIME_LIMIT, is_readable};
use pinwire_sim::{deadline, for_seeds};
use pinwire_transport_tcp::Tcp;
use rustix::net::sockopt;

use crate::socket_pair;

const PEER: PeerId = PeerId(5);

/// Counts, without allocating.
#[derive(Default)]
struct Tally {
    frames: usize,
    streamed: usize,
    landing: Vec<u8>,
    end: Option<Option<io::Error>>,
}

impl Sink for Tally {
    fn opened(&mut self, _: PeerId, _: Limits) {}

    fn frame(&mut self, _: PeerId, _: &Header, _: &[u8]) {
        self.frames += 1;
    }

    fn gift(&mut self, _: PeerId, _: &Header, _: Span) {
        panic!("TCP carries no gifts");
    }

    fn landing(&mut self, _: PeerId, _: StreamId) -> &mut [u8] {
        &mut self.landing[self.streamed..]
    }

    fn landed(&mut self, _: PeerId, _: StreamId, len: usize) {
        self.streamed += len;
    }

    fn read_ended(&mut self, _: ReadId, _: Span, _: bool) {
        panic!("TCP makes no reads");
    }

    fn closed(&mut self, _: PeerId, cause: Option<io::Error>) {
        self.end = Some(cause);
    }

    fn is_satisfied(&self) -> bool {
        false
    }
}

fn linked() -> (Tcp, Tally, TcpStream) {
    let (near, far) = socket_pair();
    far.set_nodelay(true).unwrap();
    let (mut tcp, mut tally) = (Tcp::new().unwrap(), Tally::default());
    tcp.attach(PEER, near).unwrap();
    tcp.poll(&mut tally);
    (tcp, tally, far)
}

fn poll_until(tcp: &mut Tcp, tally: &mut Tally, is_done: impl Fn(&Tally) -> bool) {
    while !is_done(tally) {
        tcp.poll(tally);
        thread::yield_now();
    }
}

/// A frame, a stream of 100 bytes and another frame, as they are on the wire.
fn recording() -> Vec<u8> {
    let (mut tcp, _, mut far) = linked();
    assert!(tcp.send(PEER, &[1; 4], b"first", Urgency::Now));
    assert_eq!(tcp.stream(PEER, StreamId(7), &[9; 100]), 100);
    assert!(tcp.send(PEER, &[2; 4], b"", Urgency::Now));
    drop(tcp);
    let mut bytes = Vec::new();
    far.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn input_may_be_cut_at_every_byte() {
    deadline(TIME_LIMIT, || {
        let (mut tcp, mut tally, mut far) = linked();
        tally.landing = vec![0; 100];
        for byte in recording() {
            far.write_all(&[byte]).unwrap();
            assert!(is_readable(tcp.descriptor(), TIME_LIMIT));
            assert!(tcp.poll(&mut tally));
        }
        assert_eq!((tally.frames, tally.landing), (2, vec![9; 100]));
    });
}

#[test]
fn garbage_closes_the_link_with_a_cause_after_the_good_frames() {
    deadline(TIME_LIMIT, || {
        let too_long = [&recording()[..4], &[0xFF; 4]].concat();
        for garbage in [&b"GET / HTTP/1.1\r\n"[..], &[0; 8], &too_long] {
            let (mut tcp, mut tally, mut far) = linked();
            far.write_all(&[&recording()[..], garbage].concat()).unwrap();
            poll_until(&mut tcp, &mut tally, |tally| tally.end.is_some());
            let cause = tally.end.unwrap().expect("a cause");
            assert_eq!((tally.frames, cause.kind()), (2, ErrorKind::InvalidData));
            assert!(cause.to_string().contains("same version"), "{cause}");
        }
    });
}

#[test]
fn corrupt_input_always_ends_in_a_closed_link() {
    let clean = deadline(TIME_LIMIT, recording).repeat(3);
    for_seeds(300, move |chooser| {
        let mut bytes = clean[..chooser.within(1..=clean.len())].to_vec();
        for _ in 0..chooser.within(1..=12) {
            let place = chooser.below(bytes.len());
            bytes[place] ^= 1 << chooser.below(8);
        }
        let (mut tcp, mut tally, mut far) = linked();
        tally.landing = vec![0; chooser.below(200)];
        far.write_all(&bytes).unwrap();
        far.shutdown(Shutdown::Write).unwrap();
        poll_until(&mut tcp, &mut tally, |tally| tally.end.is_some());
        assert!(tally.end.unwrap().is_none_or(|cause| cause.kind() == ErrorKind::InvalidData));
    });
}

#[test]
fn a_burst_waits_for_one_flush_but_a_frame_after_a_pause_does_not() {
    deadline(TIME_LIMIT, || {
        let (mut tcp, _, mut far) = linked();
        for _ in 0..3 {
            assert!(tcp.send(PEER, &[0; 4], &[0; 8], Urgency::Soon));
            assert!(!tcp.has_output());
            thread::sleep(Duration::from_millis(1));
        }
        // Being descheduled can split a burst, but not a hundred times running.
        let mut sent = 3;
        while !tcp.has_output() {
            assert!(tcp.send(PEER, &[0; 4], &[0; 8], Urgency::Soon) && sent < 100);
            sent += 1;
        }
        (0..63).for_each(|_| assert!(tcp.send(PEER, &[0; 4], &[0; 8], Urgency::Soon)));
        far.read_exact(&mut vec![0; (sent - 1) * 48]).unwrap();
        assert_eq!(rustix::io::ioctl_fionread(&far), Ok(0));
        tcp.flush();
        far.read_exact(&mut [0; 64 * 48]).unwrap();
    });
}

#[test]
fn a_small_frame_allocates_nothing() {
    deadline(TIME_LIMIT, || {
        let (mut tcp, mut tally, mut far) = linked();
        let mut echo = |urgency| {
            let (mut bytes, before) = ([0; 48], tally.frames);
            assert!(tcp.send(PEER, &[0; 4], &[0; 8], urgency));
            far.read_exact(&mut bytes).and_then(|()| far.write_all(&bytes)).unwrap();
            poll_until(&mut tcp, &mut tally, |tally| tally.frames > before);
        };
        echo(Urgency::Now);
        let steady = || [Urgency::Now, Urgency::Soon].into_iter().cycle().take(200).for_each(echo);
        assert_eq!(allocation_counter::measure(steady).count_total, 0);
    });
}

#[test]
fn a_peer_that_has_gone_quiet_costs_under_a_kibibyte() {
    deadline(TIME_LIMIT, || {
        let (mut tcp, mut tally, _far) = linked();
        let (bytes, mut sockets) = (recording(), Vec::with_capacity(62));
        let held = allocation_counter::measure(|| {
            for peer in 0..62 {
                let (near, mut far) = socket_pair();
                tcp.attach(PeerId(6 + peer as u32), near).unwrap();
                far.write_all(&bytes).unwrap();
                poll_until(&mut tcp, &mut tally, |tally| tally.frames == 2 * (peer + 1));
                assert!(tcp.send(PeerId(6 + peer as u32), &[0; 4], &[0; 8], Urgency::Now));
                sockets.push(far);
            }
        });
        assert!(held.bytes_current < 62 << 10, "{held:?}");
    });
}

#[test]
fn attaching_drops_the_timeouts_that_a_handshake_set() {
    deadline(TIME_LIMIT, || {
        let (near, _far) = socket_pair();
        sockopt::set_socket_keepalive(&near, true).unwrap();
        sockopt::set_tcp_user_timeout(&near, 1000).unwrap();
        Tcp::new().unwrap().attach(PEER, near.try_clone().unwrap()).unwrap();
        assert_eq!(sockopt::socket_keepalive(&near), Ok(false));
        assert_eq!(sockopt::tcp_user_timeout(&near), Ok(0));
        assert!(near.nodelay().unwrap());
    });
}

#[test]
fn attaching_wakes_a_sleeper_and_a_second_link_is_refused() {
    deadline(TIME_LIMIT, || {
        let mut tcp = Tcp::new().unwrap();
        let (near, far) = socket_pair();
        assert!(tcp.arm() && !is_readable(tcp.descriptor(), Duration::ZERO));
        tcp.attach(PEER, near).unwrap();
        assert!(is_readable(tcp.descriptor(), Duration::ZERO));
        assert_eq!(tcp.attach(PEER, far).unwrap_err().kind(), ErrorKind::AlreadyExists);
    });
}
