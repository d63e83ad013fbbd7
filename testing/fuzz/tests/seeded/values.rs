//! Serde values.

use pinwire_fuzz::{Buffered, Chain, Sample};
use pinwire_sim::for_seeds;

use crate::{spoil, timed};

fn sample() -> Vec<u8> {
    let map = [(None, Sample::Unit), (Some("key".into()), Sample::List(vec![]))].into();
    let sample = Sample::List(vec![
        Sample::Scalars(true, 'ß', 1, -2, 3, 0.5, "text".into()),
        Sample::Collections { numbers: vec![1, 2], set: [-1, 1].into(), map },
        Sample::Wrapped(Chain(Some(Chain(None).into()))),
        Sample::Buffered(Buffered { own: 1, rest: [("more".into(), Some(2))].into() }),
    ]);
    let mut bytes = Vec::new();
    pinwire_codec::encode(&sample, &mut bytes).unwrap();
    bytes
}

#[test]
fn no_bytes_harm_the_decoder_of_values() {
    for_seeds(100, |chooser| {
        (0..200).for_each(|_| _ = pinwire_fuzz::value(&spoil(&chooser, sample())));
    });
}

#[test]
fn a_value_that_is_cut_short_or_followed_by_more_is_refused() {
    timed(|| {
        let bytes = sample();
        assert!(pinwire_fuzz::value(&bytes));
        assert!((0..bytes.len()).all(|len| !pinwire_fuzz::value(&bytes[..len])));
        assert!(!pinwire_fuzz::value(&bytes.repeat(2)));
    });
}

#[test]
fn no_run_of_one_opening_overflows_the_stack() {
    timed(|| {
        for tag in 0..=255 {
            for opening in [&[tag][..], &[tag, 0], &[tag, 0x80], &[tag, 0x80, 0x80]] {
                assert!(!pinwire_fuzz::value(&opening.repeat(100_000)));
            }
        }
    });
}
