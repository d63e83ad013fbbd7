//! Payloads that show corruption, and assertions about them and about errors.

use pinwire::{Buf, Error, ErrorKind, Group, Result};

/// A prime, so that bytes which land a whole number of chunks from their place do not match.
const PERIOD: usize = 65_521;

pub(crate) fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fill(seed, &mut bytes);
    bytes
}

pub(crate) fn pattern_buf(world: &Group, seed: usize, len: usize) -> Buf<u8> {
    let mut buf = world.alloc_unzeroed(len).unwrap();
    fill(seed, &mut buf);
    buf
}

fn fill(seed: usize, bytes: &mut [u8]) {
    let (first, rest) = bytes.split_at_mut(bytes.len().min(PERIOD));
    fastrand::Rng::with_seed(seed as u64).fill(first);
    rest.chunks_mut(PERIOD).for_each(|chunk| chunk.copy_from_slice(&first[..chunk.len()]));
}

pub(crate) fn is_pattern(bytes: &[u8], seed: usize, len: usize) -> bool {
    let first = pattern(seed, len.min(PERIOD));
    bytes.len() == len && bytes.chunks(PERIOD).all(|chunk| *chunk == first[..chunk.len()])
}

#[track_caller]
pub(crate) fn assert_pattern(bytes: &[u8], seed: usize, len: usize) {
    assert!(is_pattern(bytes, seed, len), "{} bytes are not pattern {seed} of {len}", bytes.len());
}

/// Receives the next message from `source` with tag 0, which must be this pattern.
#[track_caller]
pub(crate) fn expect_pattern(world: &Group, source: usize, seed: usize, len: usize) {
    assert_pattern(&world.from(source).recv_vec().unwrap().0, seed, len);
}

#[track_caller]
pub(crate) fn fails<T>(result: Result<T>, kind: ErrorKind, phrases: &[&str]) -> Error {
    let Err(error) = result else { panic!("it succeeded, and should fail with {kind:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "no {phrase:?} in {error:?}");
    }
    error
}

/// One of the counters of the rxe device that carries `world`.
#[cfg(feature = "verbs")]
pub(crate) fn device_counter(world: &Group, name: &str) -> u64 {
    use std::fs;

    let mut devices = fs::read_dir("/sys/class/infiniband").unwrap().map(|entry| entry.unwrap());
    let in_use = world.device().unwrap();
    let device = devices.find(|device| in_use.contains(device.file_name().to_str().unwrap()));
    let path = device.unwrap().path().join("ports/1/hw_counters").join(name);
    fs::read_to_string(path).unwrap().trim().parse().unwrap()
}
