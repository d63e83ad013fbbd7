//! Payloads that show whose they are, and in which every word differs.

use anyhow::{Result, bail};

/// Odd, so that its multiples do not repeat.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// The contents of one message.
#[derive(Clone, Copy)]
pub(crate) struct Pattern {
    rank: usize,
    first_word: u64,
}

impl Pattern {
    /// Message number `index` of `rank`.
    pub(crate) fn new(seed: u64, rank: usize, index: usize) -> Self {
        let mix = |hash: u64, part: u64| (hash ^ part).wrapping_mul(STEP).rotate_left(29);
        Self { rank, first_word: [seed, rank as u64, index as u64].into_iter().fold(STEP, mix) }
    }

    pub(crate) fn write(self, payload: &mut [u8]) {
        let (words, tail) = payload.as_chunks_mut();
        let mut next = self.first_word;
        for word in words {
            *word = next.to_le_bytes();
            next = next.wrapping_add(STEP);
        }
        tail.copy_from_slice(&next.to_le_bytes()[..tail.len()]);
    }

    pub(crate) fn verify(self, payload: &[u8]) -> Result<()> {
        let mut sent = vec![0; payload.len()];
        self.write(&mut sent);
        let Some(at) = payload.iter().zip(&sent).position(|(got, sent)| got != sent) else {
            return Ok(());
        };
        let (rank, len, got, sent) = (self.rank, payload.len(), payload[at], sent[at]);
        bail!("corrupt payload: byte {at} of {len} from rank {rank} is {got:#04x}, not {sent:#04x}")
    }
}

/// Reads every byte, as a program that uses the payload would.
pub(crate) fn read(payload: &[u8]) {
    let (words, tail) = payload.as_chunks();
    let words = words.iter().map(|&word| u64::from_le_bytes(word));
    std::hint::black_box(words.chain(tail.iter().map(|&byte| byte.into())).fold(0, |a, b| a ^ b));
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn any_wrong_byte_is_found_and_named() {
        let pattern = Pattern::new(1, 2, 3);
        let mut payload = [0; 21];
        for at in 0..payload.len() {
            pattern.write(&mut payload);
            pattern.verify(&payload).unwrap();
            payload[at] ^= 1;
            let error = pattern.verify(&payload).unwrap_err().to_string();
            assert!(error.contains(&format!("byte {at} of 21 from rank 2")), "{error}");
        }
    }

    #[test]
    fn a_stale_misrouted_reordered_or_shifted_message_is_corrupt() {
        let mut payload = [0; 16];
        Pattern::new(1, 2, 3).write(&mut payload);
        for other in [Pattern::new(0, 2, 3), Pattern::new(1, 0, 3), Pattern::new(1, 2, 4)] {
            other.verify(&payload).unwrap_err();
        }
        Pattern::new(1, 2, 3).verify(&payload[8..]).unwrap_err();
    }
}
