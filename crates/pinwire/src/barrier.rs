//! The barrier.

use pinwire_engine::{Address, Context, Filter, SendMode, Tag};

use crate::request::Sending;
use crate::{Group, Plain, Result};

impl Group {
    /// Returns once every rank of the group has called it.
    pub fn barrier(&self) -> Result<()> {
        let (me, size) = (self.rank(), self.size());
        let (context, tag, element) = (Context(self.context().0 + 1), Tag(0), u8::INFO);
        for distance in (0..size.next_power_of_two().ilog2()).map(|round| 1 << round) {
            let to = Address { peer: self.peer((me + distance) % size)?, context, tag, element };
            self.send_bytes(&Sending { to, mode: SendMode::default(), timeout: None }, &[])?;
            let source = Some(self.peer((me + size - distance) % size)?);
            self.receive_bytes(
                &Filter { context, source, tag: Some(tag) },
                element,
                &mut [],
                None,
            )?;
        }
        Ok(())
    }
}
