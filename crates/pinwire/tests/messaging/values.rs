//! Serde values.

use std::collections::BTreeMap;
use std::fmt;

use pinwire::{ErrorKind, Tag};
use serde::de::Visitor;
use serde::{Deserialize, Deserializer, Serialize};

use crate::harness::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Report {
    id: u128,
    delta: i128,
    text: String,
    samples: Vec<Option<f64>>,
    index: BTreeMap<(u8, char), ()>,
}

#[apply(on_every_transport!)]
fn a_value_of_any_size_needs_no_hint(job: Job) {
    const REPORTS: Tag<Report> = Tag::new(1);
    let report = |len: usize| Report {
        id: u128::MAX,
        delta: i128::MIN,
        text: "é€".repeat(len),
        samples: (0..len / 10).map(|at| (at % 3 > 0).then_some(at as f64 / 7.0)).collect(),
        index: [((1, 'ß'), ())].into(),
    };
    job.together(2, |world| {
        for report in [0].into_iter().chain(job.lengths()).map(report) {
            match world.rank() {
                0 => world.to(1).tag(REPORTS).send_value(&report).unwrap(),
                _ => assert!(world.from(0).tag(REPORTS).recv_value().unwrap().0 == report),
            }
        }
    });
}

/// Asks for a `str`, as URLs and most other types that parse themselves do.
struct TextLength(usize);

impl<'de> Deserialize<'de> for TextLength {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Self(0))
    }
}

impl Visitor<'_> for TextLength {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.len()))
    }
}

#[apply(on_every_transport!)]
fn a_type_that_parses_text_may_be_given_any_amount(job: Job) {
    job.with(|settings| settings.nesting_limit(4)).together(2, |world| {
        let (to, from) = (world.to(1 - world.rank()), world.from(1 - world.rank()));
        for len in [4096, 4097, 100_000] {
            to.send_value(&"x".repeat(len)).unwrap();
            assert_eq!(from.recv_value::<TextLength>().unwrap().0.0, len);
        }
        to.send_value(&("x".repeat(5000), nest(4))).unwrap();
        fails(from.recv_value::<(TextLength, Nest)>(), ErrorKind::Limit, &[]);
    });
}

#[apply(on_every_transport!)]
fn values_and_plain_data_never_match(job: Job) {
    job.pair(
        |world| {
            world.to(1).send_value(&7u8).unwrap();
            world.to(1).send(&[7u8]).unwrap();
        },
        |world| {
            let from = world.from(0);
            let text = "it holds a serde value, but the receive asks for u8";
            fails(from.recv_vec::<u8>(), ErrorKind::WrongType, &[text]);
            assert_eq!(from.recv_value::<u8>().unwrap().0, 7);
            let text = "it holds 1 × u8, but the receive asks for a serde value";
            fails(from.recv_value::<u8>(), ErrorKind::WrongType, &[text]);
            assert_eq!(from.recv_vec::<u8>().unwrap().0, [7]);
        },
    );
}

#[apply(on_every_transport!)]
fn a_value_that_does_not_decode_is_a_wrong_type_and_keeps_its_place(job: Job) {
    job.together(2, |world| {
        for len in job.lengths() {
            if world.rank() == 0 {
                world.to(1).send_value(&"x".repeat(len)).unwrap();
                world.to(1).send_value(&1).unwrap();
                continue;
            }
            let phrases = ["rank 1 cannot read rank 0's value as u32", "expected integer"];
            let error = fails(world.from(0).recv_value::<u32>(), ErrorKind::WrongType, &phrases);
            assert_eq!(error.rank(), Some(0));
            assert_eq!(world.from(0).recv_value::<String>().unwrap().0.len(), len);
            assert_eq!(world.from(0).recv_value::<u32>().unwrap().0, 1);
        }
    });
}

#[derive(Serialize, Deserialize)]
struct Nest(Vec<Nest>);

fn nest(depth: usize) -> Nest {
    (1..depth).fold(Nest(vec![]), |inner, _| Nest(vec![inner]))
}

#[derive(Serialize, Deserialize)]
enum Chain {
    End,
    Link(Box<Chain>),
}

#[apply(on_every_transport!)]
fn a_value_nests_up_to_its_limit_and_no_deeper(job: Job) {
    for (job, limit) in [(job.with(|settings| settings.nesting_limit(300)), 300), (job, 128)] {
        job.pair(
            |world| {
                world.to(1).send_value(&nest(limit)).unwrap();
                world.to(1).send_value(&nest(limit + 1)).unwrap();
                let chain = (0..=limit).fold(Chain::End, |inner, _| Chain::Link(inner.into()));
                world.to(1).tag(1).send_value(&chain).unwrap();
            },
            |world| {
                let phrases =
                    [&format!("nests deeper than {limit} levels"), "PINWIRE_NESTING_LIMIT"];
                world.from(0).recv_value::<Nest>().unwrap();
                fails(world.from(0).recv_value::<Nest>(), ErrorKind::Limit, &phrases);
                fails(
                    world.from(0).recv_value::<serde::de::IgnoredAny>(),
                    ErrorKind::Limit,
                    &phrases,
                );
                fails(world.from(0).tag(1).recv_value::<Chain>(), ErrorKind::Limit, &phrases);
            },
        );
    }
}

#[derive(Serialize)]
enum Unsendable {
    #[serde(skip)]
    Secret,
}

#[apply(on_every_transport!)]
fn a_value_that_does_not_serialise_sends_nothing(job: Job) {
    job.together(2, |world| {
        let other = 1 - world.rank();
        let result = world.to(other).send_value(&(1, Unsendable::Secret));
        fails(result, ErrorKind::Encode, &["cannot serialise", "Unsendable::Secret"]);
        meet(world);
        assert_eq!(world.from(other).try_probe().unwrap(), None);
    });
}
