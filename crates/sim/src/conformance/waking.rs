//! Arm, then sleep: no wake-up is lost, and an idle transport lets its thread rest.

use std::time::Duration;

use pinwire_engine::transport::Frames;

use super::Network;
use super::cluster::{A, B, Cluster, NAP, PATIENCE, pattern};

/// Even after traffic, back-pressure and wake-ups.
pub fn an_idle_descriptor_is_quiet(network: &impl Network) {
    let mut cluster = Cluster::new(network, 2);
    cluster.arm(B);
    let count = cluster.fill(A, B);
    cluster.arm(A);
    cluster.await_frames(B, A, count);
    for node in [A, B] {
        cluster.rest(node);
        assert!((0..100).any(|_| !cluster.poll(node)), "an idle poll claims to have worked");
    }
}

/// Whether it comes before or after arming, and on a link that is busy or has long been idle.
pub fn no_arrival_is_slept_through(network: &impl Network) {
    let mut cluster = Cluster::new(network, 2);
    for number in 0..40 {
        if number % 10 < 2 {
            (0..20_000).for_each(|_| _ = cluster.poll(B));
        }
        let arms_first = number % 2 == 0;
        if arms_first {
            cluster.arm(B);
        }
        cluster.send_alone(A, B, number);
        if arms_first {
            assert!(cluster.sleep(B, PATIENCE), "slept through frame {number}");
            assert!(cluster.sleep(B, Duration::ZERO), "the signal did not last");
            cluster.check(B);
        }
        cluster.doze(B, "a frame", |cluster| cluster.heard(B, A).frames.len() > number);
    }
    cluster.assert_frames(B, A, &[8; 40]);
}

/// Whether the receiver makes it before or after the sender arms.
pub fn no_room_is_slept_through<N: Network>(network: &N) {
    for arms_first in [true, false] {
        let mut cluster = Cluster::new(network, 2);
        let (mut count, len) = (cluster.fill(A, B), cluster.limits().frame);
        loop {
            if cluster.offer(A, B, count, len) {
                count += 1;
            } else if !arms_first || cluster.at(A).arm() {
                break;
            } else {
                cluster.poll(A);
                cluster.check(A);
            }
        }
        let is_awake = |cluster: &mut Cluster<N>| {
            (!arms_first && !cluster.at(A).arm()) || cluster.sleep(A, Duration::ZERO)
        };
        if !arms_first {
            (0..count).for_each(|_| _ = cluster.poll(B));
        }
        cluster.drive(&[B], "the sender to hear of room", is_awake);
        cluster.drive(&[A, B], "room", |cluster| cluster.offer(A, B, count, len));
        cluster.await_frames(B, A, count + 1);
        cluster.assert_frames(B, A, &vec![len; count + 1]);
    }
}

/// At either end, and whether the link is closed, aborted or dropped.
pub fn no_end_of_a_link_is_slept_through<N: Network>(network: &N) {
    let endings: [fn(&mut Cluster<N>); 3] =
        [|c| c.at(A).close(B), |c| c.at(A).abort(B), |c| c.kill(A)];
    for (index, ending) in endings.into_iter().enumerate() {
        let mut cluster = Cluster::new(network, 2);
        cluster.send_alone(A, B, 0);
        ending(&mut cluster);
        if index < 2 {
            cluster.doze(A, "its own close", |cluster| cluster.heard(A, B).end.is_some());
        }
        cluster.doze(B, "the peer's end", |cluster| cluster.heard(B, A).end.is_some());
    }
}

/// While one thread sleeps, another polls and leaves as soon as it has a frame.
pub fn a_poll_does_not_strand_a_sleeper(network: &impl Network) {
    let mut cluster = Cluster::new(network, 2);
    cluster.arm(B);
    cluster.send_alone(A, B, 0);
    let count = 1 + (1..4).take_while(|&number| cluster.offer(A, B, number, 8)).count();
    cluster.sinks[B.index()].satisfy_after_one_more();
    while cluster.heard(B, A).frames.len() < count {
        assert!(cluster.sleep(B, PATIENCE), "frames wait, but the sleeper is not woken");
        cluster.poll(B);
    }
    cluster.assert_frames(B, A, &vec![8; count]);
}

/// Each end runs only when its descriptor says so, as the helper thread does.
pub fn a_transfer_finishes_on_wake_ups_alone(network: &impl Network) {
    let mut cluster = Cluster::new(network, 2);
    let bytes = pattern(0, 16 << 20);
    cluster.want(B, A, 0, bytes.len());
    let (mut rest, mut is_asleep, mut naps) = (&bytes[..], [false; 2], 0);
    while cluster.heard(B, A).streamed < bytes.len() {
        for node in [A, B] {
            let limit = if is_asleep == [true; 2] { NAP } else { Duration::ZERO };
            if is_asleep[node.index()] && !cluster.sleep(node, limit) {
                naps += 1;
                assert!(NAP * naps < PATIENCE, "both ends sleep with the stream unfinished");
                continue;
            }
            naps = 0;
            cluster.check(node);
            cluster.poll(node);
            let mut left = usize::MAX;
            while node == A && rest.len() < left {
                left = rest.len();
                cluster.stream_some(A, B, 0, &mut rest);
            }
            is_asleep[node.index()] = cluster.at(node).arm();
        }
    }
    cluster.assert_landed(B, A, 0, &bytes);
}
