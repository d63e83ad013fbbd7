//! How much a gift keeps alive, on either side.

use pinwire_engine::transport::*;
use pinwire_memory::{Pool, Span};
use pinwire_transport_shm::Shm;

use crate::rank::{HEADER, PEER, Rank, filled, pattern};

const BLOCK: usize = 64 << 10;

fn pair_that_lends(limit: usize) -> (Rank, Rank) {
    let mut giver = Rank { shm: Shm::with_lending_limit(limit).unwrap(), ..Rank::new() };
    let mut taker = Rank::new();
    giver.link(PEER, &mut taker);
    (giver, taker)
}

#[test]
fn the_limit_counts_the_whole_block_of_a_gift_that_was_cut_down() {
    let truncate: fn(&mut Span) = |span| assert!(span.set_len(64));
    for cut_down in [truncate, |span| drop(span.split_off(64))] {
        let (pool, (mut giver, mut taker)) = (Pool::default(), pair_that_lends(4 * BLOCK));
        for _ in 0..2 {
            for _ in 0..10 {
                let mut gift = pool.alloc(BLOCK).unwrap();
                cut_down(&mut gift);
                drop(giver.shm.give(PEER, &HEADER, gift));
            }
            assert_eq!(pool.blocks_out(), 4);
            taker.settle();
            taker.log.gifts.clear();
            taker.settle();
            giver.wait(|_| pool.blocks_out() == 0);
        }
    }
}

#[test]
fn pieces_of_a_buffer_that_is_past_the_limit_are_lent_up_to_the_limit() {
    let (mut giver, _taker) = pair_that_lends(4 * BLOCK);
    let mut whole = Pool::default().alloc(8 * BLOCK).unwrap();
    let pieces = (0..8).rev().map(|index| whole.split_off(index * BLOCK));
    let lent = pieces.map(|piece| giver.shm.give(PEER, &HEADER, piece)).filter(Result::is_ok);
    assert_eq!(lent.count(), 4);
}

#[test]
fn gifts_that_are_kept_hold_the_memory_of_only_a_few_peers_that_have_left() {
    let mut server = Rank::new();
    let visit = |server: &mut Rank| {
        let (pool, mut client) = (Pool::default(), Rank::new());
        server.link(PEER, &mut client);
        client.shm.give(PEER, &HEADER, filled(&pool, 40_000)).unwrap();
        let gift = server.take();
        server.settle();
        client.settle();
        let is_held = pool.blocks_out() == 1;
        drop(client);
        server.await_close();
        server.log.closed.clear();
        (gift, is_held)
    };
    let kept: Vec<_> = (0..30).map(|_| visit(&mut server)).collect();
    assert_eq!(kept.iter().filter(|(_, is_held)| *is_held).count(), 8);
    assert!(kept.into_iter().all(|(gift, _)| gift[..] == pattern(40_000)));
    server.settle();
    assert!(visit(&mut server).1, "gifts are still copied, though the old ones have gone");
}
