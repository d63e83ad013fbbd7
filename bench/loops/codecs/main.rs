//! Times pinwire's serde format beside `rmp-serde` and `cbor4ii`.
//!
//! A figure is the nanoseconds to encode a value into a reused buffer and decode it. The formats
//! take turns, and each one's fastest turn counts, so that other work on the machine matters little.

#![forbid(unsafe_code)]

use std::hint::black_box;
use std::time::Instant;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const TURNS: usize = 300;

#[derive(PartialEq, Serialize, Deserialize)]
struct Request {
    id: u64,
    action: Action,
    key: String,
    deadline: Option<u32>,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum Action {
    Get,
    Put,
}

fn pinwire<T: Serialize + DeserializeOwned>(value: &T, bytes: &mut Vec<u8>) -> T {
    pinwire_codec::encode(value, bytes).unwrap();
    pinwire_codec::decode(black_box(bytes), 128).unwrap()
}

fn cbor<T: Serialize + DeserializeOwned>(value: &T, bytes: &mut Vec<u8>) -> T {
    *bytes = cbor4ii::serde::to_vec(std::mem::take(bytes), value).unwrap();
    cbor4ii::serde::from_slice(black_box(bytes)).unwrap()
}

fn rmp_named<T: Serialize + DeserializeOwned>(value: &T, bytes: &mut Vec<u8>) -> T {
    rmp_serde::encode::write_named(bytes, value).unwrap();
    rmp_serde::from_slice(black_box(bytes)).unwrap()
}

/// Leaves the names of fields out, so it does not suit every serde attribute.
fn rmp_compact<T: Serialize + DeserializeOwned>(value: &T, bytes: &mut Vec<u8>) -> T {
    rmp_serde::encode::write(bytes, value).unwrap();
    rmp_serde::from_slice(black_box(bytes)).unwrap()
}

fn compare<T: PartialEq + Serialize + DeserializeOwned>(name: &str, value: &T, rounds: u32) {
    let formats: [fn(&T, &mut Vec<u8>) -> T; 4] = [pinwire, cbor, rmp_named, rmp_compact];
    let (mut best, mut bytes) = ([f64::INFINITY; 4], Vec::new());
    for _ in 0..TURNS {
        for (format, best) in formats.iter().zip(&mut best) {
            let mut round = || {
                bytes.clear();
                format(black_box(value), &mut bytes)
            };
            assert!(round() == *value);
            let start = Instant::now();
            (0..rounds).for_each(|_| drop(black_box(round())));
            *best = best.min(1e9 * start.elapsed().as_secs_f64() / f64::from(rounds));
        }
    }
    let [ours, cbor, named, compact] = best;
    let ratio = ours / cbor.min(named).min(compact);
    println!("{name:<14} {ours:>9.0} {cbor:>9.0} {named:>11.0} {compact:>11.0} {ratio:>6.2}");
}

fn main() {
    println!("value            pinwire   cbor4ii   rmp named rmp compact  ratio");
    let key = "user:1042".into();
    let request = Request { id: 1_234_567, action: Action::Put, key, deadline: Some(250) };
    compare("small request", &request, 1000);
    let words = || (1..).map(|at: u64| at.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let floats = words().map(|word| word as f64 / 7.0);
    compare("8,192 f64", &floats.take(8192).collect::<Vec<_>>(), 4);
    compare("8,192 u64", &words().take(8192).collect::<Vec<_>>(), 4);
    let bytes = words().map(|word| (word >> 56) as u8);
    compare("64 KiB of u8", &bytes.take(64 << 10).collect::<Vec<_>>(), 1);
}
