//! Making links.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use pinwire_engine::transport::{Frames, PeerId};

use crate::rank::{PEER, Rank, links, sockets};

#[test]
fn a_peer_that_is_silent_gone_or_foreign_is_an_error() {
    let handshaker = Rank::new().shm.handshaker();
    let failure = |socket| handshaker.handshake(socket, true).unwrap_err();

    let (near, _silent) = sockets();
    near.set_read_timeout(Some(Duration::from_millis(10))).unwrap();
    assert_eq!(failure(near).kind(), ErrorKind::TimedOut);

    let (near, gone) = sockets();
    gone.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(failure(near).kind(), ErrorKind::UnexpectedEof);

    let (near, mut foreign) = sockets();
    foreign.write_all(b"GET / HTTP/1.1").unwrap();
    assert!(failure(near).to_string().contains("another version"));
}

#[test]
fn what_was_sent_before_the_peer_attached_arrives() {
    let (mut a, mut b) = (Rank::new(), Rank::new());
    let (near, far) = links(&a.shm.handshaker(), &b.shm.handshaker());
    a.shm.attach(PEER, near);
    assert!(a.send(PEER, b"early"));
    drop(a);
    assert!(b.shm.arm());
    b.shm.attach(PeerId(3), far);
    assert!(b.is_woken_within(Duration::ZERO));
    b.await_close();
    assert!(matches!(&b.log.frames[..], [(PeerId(3), _, payload)] if payload == b"early"));
}

#[test]
fn a_second_link_to_a_peer_is_closed_and_the_first_goes_on() {
    let ((mut a, mut b), mut c) = (Rank::pair(), Rank::new());
    a.link(PEER, &mut c);
    c.await_close();
    assert!(a.send(PEER, &[]));
    b.wait(|b| b.log.frames.len() == 1);
}
