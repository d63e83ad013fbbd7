//! The fuzz targets on seeded input, most of which has the right shape, so that it gets past the
//! first check.

use pinwire_memory::Plain;
use pinwire_sim::{Chooser, for_seeds};

fn noise(chooser: &Chooser, len: usize) -> Vec<u8> {
    (0..len).map(|_| chooser.pick(&[0, 0, 1, 255, chooser.below(256) as u8])).collect()
}

/// Frames of the engine's, each behind what `prefix` makes of its payload's length.
fn frames(chooser: &Chooser, prefix: impl Fn(u8) -> Vec<u8>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for _ in 0..chooser.below(12) {
        let kind =
            chooser.pick(&[chooser.below(15), chooser.below(32), 31 | chooser.below(8) << 8]);
        let len = chooser.pick(&[0, 8, 8, 32, 100]);
        let word = |likely| chooser.pick(&[likely, likely, likely, 1, 2, 1 << 40, u64::MAX]);
        let header = [kind as u64, word(0), word(u8::FINGERPRINT.0), word(len.into())];
        bytes.extend(prefix(len));
        bytes.extend(header.into_iter().flat_map(u64::to_le_bytes));
        bytes.extend(noise(chooser, len.into()));
    }
    let len = chooser.pick(&[0, 0, 3, 50]);
    [bytes, noise(chooser, len)].concat()
}

#[test]
fn no_frames_harm_an_engine() {
    for_seeds(2000, |chooser| pinwire_fuzz::frames(&frames(&chooser, |len| vec![len])));
}

#[test]
fn no_bytes_harm_a_tcp_link() {
    let prefix = |len| [*b"pwF1", [len, 0, 0, 0]].concat();
    for_seeds(500, move |chooser| pinwire_fuzz::tcp(&frames(&chooser, prefix)));
}

#[test]
fn no_bytes_pass_for_a_shared_memory_handshake() {
    for_seeds(200, |chooser| pinwire_fuzz::shm_handshake(&noise(&chooser, chooser.below(40))));
}

#[test]
fn no_bytes_open_a_door() {
    for_seeds(500, |chooser| {
        let opening = chooser.pick(&[&b"pinwire\0"[..], b""]);
        pinwire_fuzz::door(&[opening, &noise(&chooser, chooser.below(100))].concat());
    });
}
