//! What a pool copies and keeps as buffers grow, come and go.

use std::collections::BTreeMap;
use std::sync::Arc;

use pinwire_memory::{Buf, Pinned, Pool, RawBuf, Region, Span};

const MIB: usize = 1 << 20;

fn written(pool: &Pool, len: usize) -> Span {
    let mut span = pool.alloc(len).unwrap();
    span.fill(1);
    span
}

fn regions(spans: &[Span]) -> Vec<Arc<Region>> {
    let regions = spans.iter().map(|span| span.place().unwrap().region);
    BTreeMap::from_iter(regions.map(|region| (region.id(), region.into_owned())))
        .into_values()
        .collect()
}

/// The bytes that have pages, in the regions that the pool still has.
fn resident(regions: &[Arc<Region>]) -> usize {
    let kept = regions.iter().filter(|region| !region.is_retired());
    let blocks = kept.map(|it| rustix::fs::fstat(it.descriptor().unwrap()).unwrap().st_blocks);
    blocks.map(|blocks| 512 * blocks as usize).sum()
}

#[test]
fn small_extensions_of_a_huge_buffer_move_it_once() {
    let mut buf = Buf::<u8>::zeroed(80 * MIB).unwrap();
    let mut moves = 0;
    for mark in 1..=50 {
        let start = buf.as_ptr();
        buf.resize(buf.len() + 4096, mark).unwrap();
        moves += usize::from(buf.as_ptr() != start);
        assert!(moves <= 1, "it moved again at extension {mark}");
    }
    assert!(buf[80 * MIB..].chunks(4096).zip(1..).all(|(page, mark)| page == [mark; 4096]));
}

#[test]
fn free_pages_go_back_from_around_the_blocks_that_stay() {
    for len in [MIB, 2048] {
        let pool = Pool::default();
        let spans: Vec<_> = (0..160 * MIB / len).map(|_| written(&pool, len)).collect();
        let (regions, step) = (regions(&spans), spans.len() / 16);
        let kept: Vec<_> = spans.into_iter().step_by(step).collect();
        let resident = resident(&regions);
        assert!(resident <= 16 * len + 33 * MIB, "{resident} bytes stay for blocks of {len}");
        assert!(kept.iter().all(|span| span.iter().all(|&byte| byte == 1)));
    }
}

#[test]
fn a_steady_loop_keeps_its_pages() {
    for (lens, warm_up) in [(&[MIB, 16 * MIB][..], 0), (&[8 * MIB; 8], 2), (&[70 * MIB], 1)] {
        let pool = Pool::default();
        for round in 0..warm_up + 2 {
            let spans: Vec<_> = lens.iter().map(|&len| written(&pool, len)).collect();
            let regions = regions(&spans);
            drop(spans);
            let is_whole = resident(&regions) >= lens.iter().sum();
            assert!(is_whole || round < warm_up, "{lens:?} lost pages in round {round}");
        }
    }
}

#[test]
fn a_pinned_region_keeps_its_pages_until_the_pin_goes() {
    let pool = Pool::default();
    let spans = [written(&pool, 64 * MIB)];
    let regions = regions(&spans);
    let pinned = Pinned::new(&regions[0]);
    drop(spans);
    assert_eq!(resident(&regions), 64 * MIB);
    drop(pinned);
    drop(pool.alloc(64 * MIB));
    assert_eq!(resident(&regions), 0);
}
