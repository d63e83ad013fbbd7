//! Closing, aborting, and peers that vanish.

use pinwire_engine::transport::{Frames, StreamId, Urgency};

use super::Network;
use super::cluster::{A, B, Cluster, PATIENCE, header, pattern};

/// The closer then exits, and the peer still gets everything, held frames included.
pub fn a_close_finishes_while_the_peer_is_busy(network: &impl Network) {
    let mut cluster = Cluster::new(network, 2);
    cluster.send_alone(A, B, 0);
    let fits = |&number: &usize| {
        cluster.at(A).send(B, &header(number), &pattern(number, 8), Urgency::Soon)
    };
    let count = 1 + (1..8).take_while(fits).count();
    cluster.at(A).close(B);
    assert!(!cluster.offer(A, B, count, 8), "a closing link took a frame");
    assert_eq!(cluster.at(A).stream(B, StreamId(0), &[1]), 0);
    cluster.await_end(A, B, &[A]);
    cluster.kill(A);
    cluster.await_end(B, A, &[B]);
    cluster.assert_frames(B, A, &vec![8; count]);
}

/// The closer exits as soon as it may, while its peer goes on sending.
pub fn a_close_delivers_a_full_link_despite_unread_input(network: &impl Network) {
    let mut cluster = Cluster::new(network, 2);
    let count = cluster.fill(A, B);
    cluster.send_alone(B, A, 0);
    cluster.at(A).close(B);
    cluster.drive(&[B, A], "the close", |cluster| {
        cluster.offer(B, A, 1, 8);
        cluster.heard(A, B).end.is_some()
    });
    cluster.await_end(A, B, &[A]);
    cluster.kill(A);
    cluster.offer(B, A, 1, 8);
    cluster.await_end(B, A, &[B]);
    let len = cluster.limits().frame;
    cluster.assert_frames(B, A, &vec![len; count]);
}

/// Even with the link full both ways, and closed twice.
pub fn both_ends_may_close_at_once(network: &impl Network) {
    let mut cluster = Cluster::new(network, 2);
    let len = cluster.limits().frame;
    cluster.fill(A, B);
    while cluster.offer(B, A, 0, len) {}
    for _ in 0..2 {
        cluster.at(A).close(B);
        cluster.at(B).close(A);
    }
    cluster.await_end(A, B, &[A, B]);
    cluster.await_end(B, A, &[B]);
    assert!(!cluster.at(A).has_output() && !cluster.at(B).has_output());
}

/// The peer later gets whole frames only, with no gaps, and then the end.
pub fn an_abort_ends_a_full_link_while_the_peer_is_busy(network: &impl Network) {
    let mut cluster = Cluster::new(network, 2);
    let sent = cluster.fill(A, B);
    cluster.at(A).abort(B);
    assert!(!cluster.offer(A, B, sent, 8), "an aborted link took a frame");
    cluster.await_end(A, B, &[A]);
    assert!(!cluster.at(A).has_output());
    cluster.await_end(B, A, &[B]);
    let (arrived, len) = (cluster.heard(B, A).frames.len(), cluster.limits().frame);
    cluster.assert_frames(B, A, &vec![len; arrived.min(sent)]);
}

/// That is how a caller gives up on a peer that never makes room.
pub fn an_abort_cuts_a_close_short(network: &impl Network) {
    let mut cluster = Cluster::new(network, 2);
    cluster.fill(A, B);
    cluster.at(A).close(B);
    cluster.poll(A);
    cluster.at(A).abort(B);
    cluster.doze(A, "the abort", |cluster| cluster.heard(A, B).end.is_some());
    cluster.await_end(A, B, &[A]);
}

/// The peer goes with input unread, which on TCP makes its kernel reset the connection.
pub fn a_dropped_peer_is_reported_after_what_it_sent(network: &impl Network) {
    let mut cluster = Cluster::new(network, 2);
    cluster.rest(B);
    cluster.send_alone(A, B, 0);
    assert!(cluster.sleep(B, PATIENCE), "the frame never came");
    cluster.offer(B, A, 0, 8);
    cluster.kill(A);
    cluster.offer(B, A, 1, 8);
    cluster.await_end(B, A, &[B]);
    cluster.assert_frames(B, A, &[8]);
}

/// It raises no signal, is no failure, and does not keep the end from being reported.
pub fn sending_to_a_dropped_peer_is_harmless(network: &impl Network) {
    let mut cluster = Cluster::new(network, 2);
    cluster.kill(A);
    let bytes = pattern(0, 1 << 20);
    let mut rest = &bytes[..];
    for number in 0..100 {
        cluster.offer(B, A, number, 8);
        cluster.stream_some(B, A, 0, &mut rest);
    }
    cluster.await_end(B, A, &[B]);
    assert!(!cluster.offer(B, A, 0, 8) && !cluster.at(B).has_output());
}
