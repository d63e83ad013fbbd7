//! Finds out, once a round has shown that calls differ, whose do and how.

use super::agreement::DIGEST;
use super::call::{Call, Comm};
use super::failure::Failure;
use crate::{Error, ErrorKind};

/// Two ranks' testimonies, which is the message of the round after a disagreement.
pub(super) const EVIDENCE: usize = 2 * Testimony::SIZE;

impl<C: Comm> Call<'_, C> {
    /// Runs a second round, which finds rank 0's call and the first that differs from it.
    pub(super) async fn find_disagreement(&mut self) {
        let (me, digest) = (self.rank(), self.digest().to_le_bytes());
        let text = match self.refusal {
            Some(error) => format!("{}, and failed ({error})", self.signature),
            None => self.signature.to_string(),
        };
        let own = Testimony { rank: me, digest, text };
        let (mut ours, mut theirs) = ([own.to_bytes(), own.to_bytes()].concat(), vec![0; EVIDENCE]);
        let merge = |left: &mut [u8], right: &[u8]| {
            let mut all = [Testimony::pair(left), Testimony::pair(right)].concat();
            all.sort_by_key(|testimony| testimony.rank);
            let dissent = all.iter().find(|other| other.digest != all[0].digest).unwrap_or(&all[0]);
            left.copy_from_slice(&[all[0].to_bytes(), dissent.to_bytes()].concat());
        };
        let moves = &self.state.layout(true).moves;
        let [first, dissent] =
            Testimony::pair(self.make_moves(moves, &mut ours, &mut theirs, merge).await);
        let text = format_args!(
            "ranks disagree: rank {} called {}, but rank {} called {}. Every rank of a group must \
             make the same collective calls in the same order",
            first.rank, first.text, dissent.rank, dissent.text
        );
        let other = if digest == first.digest { dissent.rank } else { first.rank };
        self.fail(Failure::Disagreement(Error::new(ErrorKind::Disagreement, text).about(other)));
    }
}

/// One rank's call in words.
#[derive(Clone)]
struct Testimony {
    rank: usize,
    digest: [u8; DIGEST],
    text: String,
}

impl Testimony {
    const SIZE: usize = 512;

    fn to_bytes(&self) -> Vec<u8> {
        let rank = (self.rank as u64).to_le_bytes();
        let mut bytes = [&rank, &self.digest, self.text.as_bytes()].concat();
        bytes.resize(Self::SIZE, 0);
        bytes
    }

    fn pair(evidence: &[u8]) -> [Self; 2] {
        [&evidence[..Self::SIZE], &evidence[Self::SIZE..]].map(|bytes| {
            let word = |at: usize| std::array::from_fn(|index| bytes[at + index]);
            let text = String::from_utf8_lossy(&bytes[16..]).replace(char::is_control, "");
            Self { rank: u64::from_le_bytes(word(0)) as usize, digest: word(8), text }
        })
    }
}
