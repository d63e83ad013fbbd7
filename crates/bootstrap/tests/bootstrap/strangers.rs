use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use crate::support::{DEADLINE, assert_fails, by_hand, join, start, unique_port};
use crate::switchboard::{Event, Rank, ranks};

const GREETING: usize = 44;
const KNOCK: usize = 61;
const ANSWER: usize = 33;

/// Connects, once the test's own rank listens there, and takes the greeting.
fn visit(address: impl ToSocketAddrs) -> (TcpStream, [u8; GREETING]) {
    let deadline = Instant::now() + DEADLINE;
    let mut socket = loop {
        match TcpStream::connect(&address) {
            Ok(socket) => break socket,
            Err(error) => assert!(Instant::now() < deadline, "{error}"),
        }
        std::thread::sleep(Duration::from_millis(1));
    };
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut greeting = [0; GREETING];
    socket.read_exact(&mut greeting).unwrap();
    (socket, greeting)
}

/// What the door says before it hangs up.
fn last_words(mut socket: TcpStream) -> Vec<u8> {
    let mut words = Vec::new();
    if let Err(error) = socket.read_to_end(&mut words) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    words
}

/// More visitors than a door has room for, silent or stopped halfway.
fn crowd(address: impl ToSocketAddrs) -> Vec<TcpStream> {
    let stall = |index: usize| {
        let (mut socket, _) = visit(&address);
        socket.write_all(&b"pinwire\0"[..index % 9]).unwrap();
        socket
    };
    (0..80).map(stall).collect()
}

#[test]
fn strangers_at_the_coordinator_neither_get_in_nor_hold_up_the_job() {
    let coordinator = unique_port();
    // Shorter than a door's patience, so waiting for the strangers would fail the job.
    let variables = |rank, secret| {
        format!("{};PINWIRE_STARTUP_TIMEOUT=9s", by_hand(rank, 2, &coordinator, secret))
    };
    let first = variables(0, "right");
    let first = start(move || join(&first));
    let _stalled = crowd(&coordinator);

    let (mut browser, _) = visit(&coordinator);
    browser.write_all(&b"GET / HTTP/1.1\r\n".repeat(8)).unwrap();
    assert_eq!(last_words(browser), []);
    assert_fails(join(&variables(1, "wrong")), &["another secret", "PINWIRE_SECRET"]);

    assert_eq!(join(&variables(1, "right")).unwrap().roster.rank(), 1);
    assert_eq!(first().unwrap().roster.size(), 2);
}

#[test]
fn a_running_rank_drops_its_oldest_strangers_and_still_takes_calls() {
    let [first, second]: [Rank; 2] = ranks(2, "PINWIRE_TRANSPORT=tcp").try_into().ok().unwrap();
    let mut stalled = crowd(first.roster.addresses_of(0)[0]);
    let oldest = stalled.remove(0);
    oldest.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
    assert_eq!(last_words(oldest), []);
    second.dial(0);
    assert_eq!(first.next(), Event::Linked(1, "network"));
}

#[test]
fn a_proof_holds_no_secret_and_is_good_for_one_connection() {
    let (real, mock) = (unique_port(), TcpListener::bind("127.0.0.1:0").unwrap());
    let first = by_hand(0, 2, &real, "sesame");
    let first = start(move || join(&first));
    let misled = by_hand(1, 2, &mock.local_addr().unwrap().to_string(), "sesame");
    let misled = start(move || join(&misled));

    let (mut line, _) = start(move || mock.accept().unwrap())();
    line.write_all(&visit(&real).1).unwrap();
    let mut knock = [0; KNOCK];
    line.read_exact(&mut knock).unwrap();
    assert!(!knock.windows(6).any(|bytes| bytes == b"sesame"));
    let (mut second_connection, _) = visit(&real);
    second_connection.write_all(&knock).unwrap();
    assert_eq!(last_words(second_connection), [0; ANSWER]);

    // A welcome counts for nothing without the door's own proof.
    line.write_all(&[1; ANSWER]).unwrap();
    assert_fails(misled(), &["another secret"]);
    join(&by_hand(1, 2, &real, "sesame")).unwrap();
    first().unwrap();
}

#[test]
fn another_wire_version_is_named() {
    let mock = TcpListener::bind("127.0.0.1:0").unwrap();
    let variables = by_hand(1, 2, &mock.local_addr().unwrap().to_string(), "s");
    let rank = start(move || join(&variables));
    let (mut line, _) = start(move || mock.accept().unwrap())();
    line.write_all(
        &[b"pinwire\0", &77u32.to_le_bytes()[..], b"the coordinator.", &[0; 16]].concat(),
    )
    .unwrap();
    assert_fails(rank(), &["wire version 77", "same pinwire"]);
}
