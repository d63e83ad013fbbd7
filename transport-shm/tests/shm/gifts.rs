//! Hand-over. Each test has a pool of its own, whose count of blocks shows what has come back.

use std::time::Duration;

use pinwire_engine::transport::{Bulk, Frames, PeerId, Refused};
use pinwire_memory::{Pool, Span};
use pinwire_transport_shm::Shm;

use crate::rank::{HEADER, PEER, Rank, filled, pattern};

fn hand_over(from: &mut Rank, to: &mut Rank, span: Span) -> Span {
    from.shm.give(PEER, &HEADER, span).unwrap();
    to.take()
}

fn must_copy(from: &mut Rank, to: PeerId, span: Span) -> Span {
    match from.shm.give(to, &HEADER, span) {
        Err(Refused::MustCopy(span)) => span,
        other => panic!("expected a copy, not {other:?}"),
    }
}

#[test]
fn a_gift_returns_to_its_pool_when_its_last_piece_is_dropped() {
    let (pool, (mut a, mut b)) = (Pool::default(), Rank::pair());
    let mut head = hand_over(&mut a, &mut b, filled(&pool, 10_000));
    assert_eq!(head[..], pattern(10_000));
    let tail = head.split_off(100);
    drop(head);
    assert!(!b.shm.has_output());

    b.settle();
    assert!(b.shm.arm());
    drop(tail);
    assert!(b.shm.has_output() && b.is_woken_within(Duration::ZERO));
    b.settle();
    assert!(!b.shm.has_output());
    assert_eq!(pool.blocks_out(), 1);
    a.settle();
    assert_eq!(pool.blocks_out(), 0);
}

#[test]
fn a_gift_given_home_is_the_original_with_the_peers_writes() {
    let (pool, (mut a, mut b)) = (Pool::default(), Rank::pair());
    let span = filled(&pool, 1000);
    let (address, capacity) = (span.as_ptr(), span.capacity());
    let mut taken = hand_over(&mut a, &mut b, span);
    taken.fill(9);
    assert!(taken.set_len(600));
    let home = hand_over(&mut b, &mut a, taken);
    assert_eq!((home.as_ptr(), home.capacity(), &home[..]), (address, capacity, &[9; 600][..]));
    assert!(!b.shm.has_output());
    drop(home);
    assert_eq!(pool.blocks_out(), 0);
}

#[test]
fn a_piece_that_comes_home_rejoins_the_rest() {
    let (pool, (mut a, mut b)) = (Pool::default(), Rank::pair());
    let mut head = filled(&pool, 1000);
    let taken = hand_over(&mut a, &mut b, head.split_off(300));
    assert_eq!(taken[..], pattern(1000)[300..]);
    head.join(hand_over(&mut b, &mut a, taken)).unwrap();
    assert_eq!(head[..], pattern(1000));
}

#[test]
fn the_last_piece_of_a_gift_comes_home_alone() {
    let (pool, (mut a, mut b)) = (Pool::default(), Rank::pair());
    let mut head = hand_over(&mut a, &mut b, filled(&pool, 1000));
    let tail = head.split_off(300);
    let mut tail = must_copy(&mut b, PEER, tail);
    drop(head);
    tail.join(Span::default()).unwrap();
    assert_eq!(hand_over(&mut b, &mut a, tail)[..], pattern(1000)[300..]);
    assert_eq!(pool.blocks_out(), 0);
}

#[test]
fn the_heap_and_another_ranks_memory_must_be_copied() {
    let ((mut a, mut b), mut c) = (Rank::pair(), Rank::new());
    b.link(PeerId(1), &mut c);
    must_copy(&mut a, PEER, vec![0_u8; 100].into());
    let taken = hand_over(&mut a, &mut b, filled(&Pool::default(), 100));
    assert_eq!(must_copy(&mut b, PeerId(1), taken)[..], pattern(100));
}

#[test]
fn gifts_past_the_limit_are_copied_until_loans_end_in_any_way() {
    let pool = Pool::default();
    let mut a = Rank { shm: Shm::with_lending_limit(1024).unwrap(), ..Rank::new() };
    let (mut b, mut c) = (Rank::new(), Rank::new());
    a.link(PEER, &mut b);
    a.link(PeerId(1), &mut c);
    let lend_all = |a: &mut Rank, b: &mut Rank| {
        let taken = hand_over(a, b, filled(&pool, 1000));
        must_copy(a, PeerId(1), filled(&pool, 1));
        taken
    };

    drop(lend_all(&mut a, &mut b));
    b.settle();
    a.settle();

    let mut taken = lend_all(&mut a, &mut b);
    taken.set_len(1);
    hand_over(&mut b, &mut a, taken);

    drop((lend_all(&mut a, &mut b), b));
    a.await_close();
    a.wait(|_| pool.blocks_out() == 0);
    a.shm.give(PeerId(1), &HEADER, filled(&pool, 1000)).unwrap();
}

#[test]
fn releases_wait_for_room_in_a_full_ring() {
    let (pool, (mut a, mut b)) = (Pool::default(), Rank::pair());
    let taken: Vec<_> = (0..600).map(|_| hand_over(&mut a, &mut b, filled(&pool, 8))).collect();
    drop(taken);
    b.settle();
    assert!(b.shm.has_output());
    while b.shm.has_output() {
        assert!(b.shm.arm());
        a.settle();
        assert!(b.is_woken_within(Duration::ZERO));
        b.settle();
    }
    a.settle();
    assert_eq!(pool.blocks_out(), 0);
}

#[test]
fn a_gift_outlives_its_link_and_then_goes_home() {
    let (pool, (mut a, mut b)) = (Pool::default(), Rank::pair());
    a.shm.give(PEER, &HEADER, filled(&pool, 1000)).unwrap();
    a.shm.abort(PEER);
    a.await_close();
    let taken = b.take();
    b.await_close();
    drop(b);
    a.settle();
    assert_eq!((pool.blocks_out(), &taken[..]), (1, &pattern(1000)[..]));
    drop(taken);
    a.wait(|_| pool.blocks_out() == 0);
}

#[test]
fn gifts_outlive_both_transports_and_are_freed_at_a_later_open() {
    let (pool, (mut a, mut b)) = (Pool::default(), Rank::pair());
    let from_a = hand_over(&mut a, &mut b, filled(&pool, 1000));
    let from_b = hand_over(&mut b, &mut a, filled(&pool, 1000));
    drop((a, b, Rank::new()));
    assert_eq!(pool.blocks_out(), 2);
    assert!(from_a[..] == pattern(1000) && from_b[..] == pattern(1000));
    drop((from_a, from_b));
    drop(Rank::new());
    assert_eq!(pool.blocks_out(), 0);
}

#[test]
fn a_rank_can_give_to_itself() {
    let (pool, mut rank) = (Pool::default(), Rank::new());
    rank.shm.attach(PEER, rank.shm.handshaker().loopback().unwrap());
    rank.shm.give(PEER, &HEADER, filled(&pool, 1000)).unwrap();
    assert_eq!(rank.take()[..], pattern(1000));
    rank.wait(|_| pool.blocks_out() == 0);
}

#[test]
fn a_retired_region_is_unmapped_on_both_sides() {
    let (pool, mut b) = (Pool::default(), Rank::new());
    let mut a = Rank { shm: Shm::with_lending_limit(usize::MAX).unwrap(), ..Rank::new() };
    a.link(PEER, &mut b);
    // Too large for the pool to keep while idle.
    let mut span = pool.alloc(257 << 20).unwrap();
    span.set_len(8);
    let region = span.place().unwrap().region.into_owned();
    let inode = rustix::fs::fstat(region.descriptor().unwrap()).unwrap().st_ino.to_string();
    let mappings = || {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let ours = maps.lines().filter(|line| line.contains("memfd:"));
        ours.filter(|line| line.split_whitespace().nth(4) == Some(&inode)).count()
    };
    let taken = hand_over(&mut a, &mut b, span);
    // The taker has a second, ready for a fork.
    assert_eq!(mappings(), 3);
    drop(hand_over(&mut b, &mut a, taken));
    a.settle();
    b.settle();
    drop(region);
    assert_eq!(mappings(), 0);
}
