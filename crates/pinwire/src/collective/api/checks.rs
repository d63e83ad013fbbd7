//! What one rank can tell about its own arguments.

use crate::collective::algorithm::check_limit;
use crate::collective::parts::{Offer, Parts};
use crate::collective::signature::{Kind, Signature};
use crate::{Error, ErrorKind, Group, Result};

impl Group {
    /// Checks the root, and the sizes in bytes of the buffers of a call of fixed lengths.
    #[inline]
    pub(in crate::collective) fn check_lengths(
        &self,
        signature: &Signature,
        input: usize,
        output: usize,
    ) -> Result<()> {
        self.check_root(signature)?;
        let (me, ranks, is_root) = (self.rank(), self.size(), signature.root == Some(self.rank()));
        let whole = signature.part().saturating_mul(ranks);
        let (name, len) = match signature.kind {
            Kind::Gather if is_root => ("output", output),
            Kind::Scatter if is_root => ("input", input),
            Kind::AllToAll if input != whole => ("input", input),
            Kind::AllGather | Kind::AllToAll => ("output", output),
            _ => return Ok(()),
        };
        if len == whole {
            return Ok(());
        }
        let [len, part] = [len, signature.part()].map(|bytes| bytes / signature.element.size);
        let text = format_args!(
            "rank {me}'s {name} has {len} elements, but must have {part} for each of {ranks} ranks"
        );
        Err(Error::new(ErrorKind::BadArgument, text))
    }

    /// Checks the root, and the number and sizes of the parts of a call of varying lengths.
    pub(in crate::collective) fn check_offer(
        &self,
        signature: &Signature,
        offer: Offer,
    ) -> Result<Offer> {
        self.check_root(signature)?;
        offer.dealt.ranks.iter().try_for_each(|&rank| self.peer(rank).map(drop))?;
        let (me, ranks, parts) = (self.rank(), self.size(), offer.dealt.parts.len());
        if self.deals(signature) && parts != ranks {
            let text = format_args!(
                "rank {me} has {parts} parts, but needs one for each of {ranks} ranks"
            );
            return Err(Error::new(ErrorKind::BadArgument, text));
        }
        let longest =
            offer.dealt.parts.iter().map(|part| part.len()).fold(offer.input.len(), usize::max);
        check_limit(me, self.endpoint().settings.receive_limit, longest).map(|()| offer)
    }

    /// Checks the root, and the counts by which a rank deals out `input` bytes. Other ranks get no parts.
    #[inline(always)]
    pub(in crate::collective) fn check_counts(
        &self,
        signature: &Signature,
        (input, counts): (usize, &[usize]),
        parts: &mut Parts,
    ) -> Result<()> {
        self.check_root(signature)?;
        if !self.deals(signature) {
            return Ok(());
        }
        counts.iter().for_each(|count| parts.push(count.saturating_mul(signature.element.size)));
        match counts.len() == self.size() && parts.total() <= input {
            true => Ok(()),
            false => Err(self.bad_counts(counts, input / signature.element.size)),
        }
    }

    #[cold]
    fn bad_counts(&self, counts: &[usize], input: usize) -> Error {
        let (me, ranks, len) = (self.rank(), self.size(), counts.len());
        let total = counts.iter().map(|&count| count as u128).sum::<u128>();
        let text = match len == ranks {
            true => {
                format!("rank {me}'s counts add up to {total}, but its input has {input} elements")
            }
            false => format!("rank {me} has {len} counts, but needs one for each of {ranks} ranks"),
        };
        Error::new(ErrorKind::BadArgument, text)
    }

    /// Whether this rank has a part for each rank.
    #[inline]
    fn deals(&self, signature: &Signature) -> bool {
        signature.kind == Kind::AllToAll
            || signature.kind == Kind::Scatter && signature.root == Some(self.rank())
    }
}
