//! What one rank can tell about its own arguments.

use crate::collective::signature::{Kind, Signature};
use crate::{Error, ErrorKind, Group, Result};

impl Group {
    /// Checks the root, and the sizes in bytes of the buffers of a call of fixed lengths.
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

    pub(super) fn check_part_count(&self, parts: usize) -> Result<()> {
        let (me, ranks) = (self.rank(), self.size());
        let text =
            format_args!("rank {me} has {parts} parts, but needs one for each of {ranks} ranks");
        if parts == ranks { Ok(()) } else { Err(Error::new(ErrorKind::BadArgument, text)) }
    }

    /// Checks the size of a part that its receiver must allocate.
    pub(super) fn check_limit(&self, len: usize) -> Result<()> {
        let (me, limit) = (self.rank(), self.endpoint().settings.receive_limit);
        let text = format_args!(
            "a part has {len} bytes, and rank {me} lets a receive allocate {limit} at most; raise \
             PINWIRE_RECEIVE_LIMIT or use the form with fixed lengths"
        );
        if len <= limit { Ok(()) } else { Err(Error::new(ErrorKind::Limit, text)) }
    }
}
