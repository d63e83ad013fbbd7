//! A serde value.

use std::collections::{BTreeMap, BTreeSet};

use pinwire::Frozen;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

/// A type that asks the decoder for each kind of value.
#[allow(missing_docs)]
#[derive(Debug, Serialize, Deserialize)]
pub enum Sample {
    Unit,
    Scalars(bool, char, u8, i64, u128, f32, String),
    Collections { numbers: Vec<u16>, set: BTreeSet<i8>, map: BTreeMap<Option<String>, Sample> },
    Wrapped(Chain),
    Buffered(Buffered),
    List(Vec<Sample>),
    Frozen(Frozen<u16>, Frozen<[u8; 3]>),
}

/// Nests with no container.
#[derive(Debug, Serialize, Deserialize)]
pub struct Chain(pub Option<Box<Chain>>);

/// Passes through serde's buffer.
#[allow(missing_docs)]
#[derive(Debug, Serialize, Deserialize)]
pub struct Buffered {
    pub own: u8,
    #[serde(flatten)]
    pub rest: BTreeMap<String, Option<i64>>,
}

/// Decodes `bytes`. Says whether they are a [`Sample`].
pub fn value(bytes: &[u8]) -> bool {
    const LIMIT: usize = 128;
    let is_well_formed = pinwire_codec::decode::<IgnoredAny>(bytes, LIMIT).is_ok();
    let Ok(sample) = pinwire_codec::decode::<Sample>(bytes, LIMIT) else { return false };
    assert!(is_well_formed, "{sample:?} was read from bytes that are no value");
    let mut again = Vec::new();
    pinwire_codec::encode(&sample, &mut again).expect("a sample serialises");
    let copy = pinwire_codec::decode::<Sample>(&again, 2 * LIMIT).expect("its own bytes");
    assert_eq!(format!("{copy:?}"), format!("{sample:?}"));
    true
}
