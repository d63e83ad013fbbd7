//! The collectives that windows make. Each has a kind of its own, so no call of a program's matches it.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::collective::parts::Offer;
use crate::collective::signature::{Kind, Signature};
use crate::value::VALUE;
use crate::{Group, Result};

/// Far more than a rank has to say. The program's receive limit may be less.
const LONGEST_PART: usize = 64 << 10;

impl Group {
    /// The first round of making a window. Also returns its number, which names the window on every
    /// rank.
    pub(crate) fn gather_cards<T>(&self, own: &T) -> Result<(Vec<T>, u64)>
    where
        T: Serialize + DeserializeOwned,
    {
        self.gather_as(Kind::Window, own)
    }

    /// The second round.
    pub(crate) fn gather_reaches<T: Serialize + DeserializeOwned>(
        &self,
        own: &T,
    ) -> Result<Vec<T>> {
        self.gather_as(Kind::WindowRoutes, own).map(|(all, _)| all)
    }

    /// A barrier among the ranks that sync the window with this number.
    pub(crate) fn sync_window(&self, number: u64) -> Result<()> {
        self.meet(&Signature::fixed::<u8>(Kind::Sync, number as usize))
    }

    fn gather_as<T>(&self, kind: Kind, own: &T) -> Result<(Vec<T>, u64)>
    where
        T: Serialize + DeserializeOwned,
    {
        let (signature, Offer { input, dealt }) =
            (Signature::varying(kind, VALUE), Offer::owned_input(self.encode_whole(own)?));
        let (dealt, number) = self.call(&signature, async |call| {
            (call.run_varying(&input, dealt, LONGEST_PART).await, call.number)
        })?;
        let values = dealt.parts.iter().enumerate().map(|(rank, part)| self.decode(rank, part));
        Ok((values.collect::<Result<_>>()?, number))
    }
}
