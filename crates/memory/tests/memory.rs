//! Buffers, pools and loans.

use pinwire_memory::{Buf, Pool, Span, lend, lend_mut};

fn numbers(len: u32) -> Buf<u32> {
    (0..len).collect()
}

#[test]
fn pieces_rejoin_in_place_wherever_they_were_split() {
    for at in 0..=4 {
        let mut head = numbers(4);
        let start = head.as_ptr();
        let tail = head.split_off(at);
        assert_eq!((&head[..], &tail[..]), [0, 1, 2, 3].split_at(at));
        head.rejoin(tail).unwrap();
        assert_eq!((&head[..], head.as_ptr()), (&[0, 1, 2, 3][..], start));
    }
}

#[test]
fn rejoin_gives_back_a_piece_that_does_not_follow() {
    let mut first = numbers(3);
    let mut second = first.split_off(1);
    let third = first.rejoin(second.split_off(1)).unwrap_err();
    let mut first = second.rejoin(first).unwrap_err();
    assert_eq!(first.rejoin(numbers(2).split_off(1)).unwrap_err()[..], [1]);
    second.rejoin(third).unwrap();
    first.rejoin(second).unwrap();
    assert_eq!(first[..], [0, 1, 2]);
}

#[test]
#[should_panic(expected = "cannot split 2 elements at 3")]
fn splitting_past_the_end_panics_as_a_vec_does() {
    numbers(2).split_off(3);
}

#[test]
fn resize_keeps_the_start_and_fills_the_rest() {
    for (before, after) in [(0, 0), (0, 3), (3, 0), (3, 2), (3, 16), (3, 17), (1000, 1 << 20)] {
        let (mut buf, mut model) = (numbers(before), Vec::from_iter(0..before));
        for len in [after, before as usize] {
            buf.resize(len, 7).unwrap();
            model.resize(len, 7);
            assert!(buf[..] == model, "from {before} to {after}");
        }
    }
}

#[test]
fn a_piece_never_grows_over_its_neighbour() {
    let mut head = numbers(4);
    let tail = head.split_off(2);
    head.truncate(1);
    head.resize(4, 9).unwrap();
    assert_eq!((&head[..], &tail[..]), (&[0, 9, 9, 9][..], &[2, 3][..]));
}

#[test]
fn a_resize_that_fails_leaves_the_buffer_as_it_was() {
    let mut buf = numbers(2);
    for len in [usize::MAX, usize::MAX / 4, usize::MAX / 16] {
        buf.resize(len, 0).unwrap_err();
        assert_eq!(buf[..], [0, 1]);
    }
}

#[test]
fn an_iterator_need_not_know_its_length() {
    for len in [0, 1, 2, 1000] {
        let even = || (0..2 * len).filter(|number: &u64| number.is_multiple_of(2));
        assert_eq!(even().collect::<Buf<_>>()[..], even().collect::<Vec<_>>());
    }
}

#[test]
fn the_last_view_of_a_frozen_buffer_thaws_all_of_it_in_place() {
    let buf = numbers(5);
    let start = buf.as_ptr();
    let frozen = buf.freeze();
    let inner = frozen.slice(1..).slice(1..=2);
    assert_eq!((&inner[..], frozen.slice(5..).len()), (&[2, 3][..], 0));
    drop(frozen.thaw().unwrap_err());
    let thawed = inner.thaw().unwrap();
    assert_eq!((&thawed[..], thawed.as_ptr()), (&[0, 1, 2, 3, 4][..], start));
}

#[test]
#[should_panic(expected = "out of range")]
fn a_frozen_slice_cannot_reach_past_its_view() {
    numbers(5).freeze().slice(..2).slice(..3);
}

#[test]
fn a_block_returns_with_its_last_piece_and_is_zeroed_for_reuse() {
    let pool = Pool::default();
    let mut head = pool.alloc(100).unwrap();
    let start = head.as_ptr();
    head.fill(1);
    let tail = head.split_off(40);
    drop(head);
    assert_eq!((pool.blocks_out(), tail.place().unwrap().offset), (1, 40));
    drop(tail);
    assert_eq!(pool.blocks_out(), 0);
    let again = pool.alloc_zeroed(100).unwrap();
    assert_eq!((again.as_ptr(), &again[..]), (start, &[0; 100][..]));
}

#[test]
fn blocks_are_aligned_and_never_overlap() {
    let (pool, mut dice) = (Pool::default(), fastrand::Rng::with_seed(1));
    let mut held: Vec<(u8, Span)> = Vec::new();
    for mark in (0..=u8::MAX).cycle().take(2000) {
        let scale = dice.u32(..18);
        let mut span = pool.alloc(dice.usize(1..=1 << scale)).unwrap();
        let alignment = span.len().next_power_of_two().min(Pool::MAX_ALIGN);
        assert!(span.as_ptr().addr().is_multiple_of(alignment));
        span.fill(mark);
        held.push((mark, span));
        if held.len() > 200 {
            let (mark, span) = held.swap_remove(dice.usize(..held.len()));
            assert!(span.iter().all(|&byte| byte == mark));
        }
    }
}

#[test]
fn a_pool_gives_up_idle_regions_past_its_limit() {
    let pool = Pool::default();
    let spans = [(); 2].map(|()| pool.alloc(129 << 20).unwrap());
    let regions = spans.each_ref().map(|span| span.place().unwrap().region.into_owned());
    drop(spans);
    assert_eq!(regions.map(|region| region.is_retired()), [true, false]);
}

#[test]
fn a_vec_passes_through_a_span_in_place_and_hides_its_spare_capacity() {
    let mut vec = Vec::with_capacity(10);
    vec.extend([1u32, 2]);
    let start = vec.as_ptr();
    let mut span = Span::from(vec);
    assert!(!span.set_len(9));
    let vec = span.into_vec::<u32>();
    assert_eq!((&vec[..], vec.as_ptr(), vec.capacity()), (&[1, 2][..], start, 10));
    assert_eq!(Span::from(vec![1u8; 9]).split_off(1).into_vec::<u32>(), [0x0101_0101; 2]);
}

#[test]
fn a_loan_is_the_slice_itself() {
    let mut bytes = [1, 2, 3];
    lend_mut(&mut bytes, |mut span| span.split_off(1).fill(9));
    assert_eq!(bytes, [1, 9, 9]);
    lend(&bytes, |lent| assert_eq!(lent.slice(1..3).as_ptr(), bytes[1..].as_ptr()));
}

/// Runs `misuse` in a copy of this program, which must abort and say `why`, and abort even if it
/// cannot say so.
fn assert_aborts(test: &str, why: &str, misuse: fn()) {
    use std::os::unix::process::ExitStatusExt;

    if std::env::var_os("MISUSE").is_some() {
        let no_dump = rustix::process::Rlimit { current: Some(0), maximum: Some(0) };
        rustix::process::setrlimit(rustix::process::Resource::Core, no_dump).unwrap();
        return misuse();
    }
    let mut copy = std::process::Command::new(std::env::current_exe().unwrap());
    let output = copy.args(["--exact", test, "--nocapture"]).env("MISUSE", "1").output().unwrap();
    assert_eq!(output.status.signal(), Some(rustix::process::Signal::ABORT.as_raw()));
    assert!(String::from_utf8_lossy(&output.stderr).contains(why));
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let status = copy.stderr(full).output().unwrap().status;
    assert_eq!(status.signal(), Some(rustix::process::Signal::ABORT.as_raw()));
}

#[test]
fn a_loan_that_outlives_its_call_aborts() {
    assert_aborts("a_loan_that_outlives_its_call_aborts", "outlived its call", || {
        drop(lend(&[0], |lent| lent));
    });
}

#[cfg(feature = "poison")]
#[test]
fn a_write_to_a_free_block_is_caught() {
    assert_aborts("a_write_to_a_free_block_is_caught", "byte 8 of a free block", || {
        let pool = Pool::default();
        let region = pool.alloc(64).unwrap().place().unwrap().region.into_owned();
        rustix::io::pwrite(region.descriptor().unwrap(), &[1], 8).unwrap();
        drop(pool.alloc(64));
    });
}

#[cfg(feature = "poison")]
#[test]
fn a_write_to_a_free_slot_is_caught() {
    assert_aborts("a_write_to_a_free_slot_is_caught", "byte 8 of a free block", || {
        let span = Pool::global().alloc(64).unwrap();
        let (region, offset) = span.place().map(|it| (it.region.into_owned(), it.offset)).unwrap();
        drop(span);
        rustix::io::pwrite(region.descriptor().unwrap(), &[1], offset as u64 + 8).unwrap();
        (0..64).for_each(|_| drop(Pool::global().alloc(64)));
    });
}
