//! The program's own allocations, as regions that a device can register.
//!
//! The region owns the allocation, and a registration holds its region. So no address is freed while
//! a device knows it, and a registration cannot go stale.

use std::sync::Arc;
use std::{io, mem};

use crate::region::Region;
use crate::span::{Keeper, Span};

/// The hold of a span on its own region, whose registrations end with it.
#[derive(Debug)]
pub(crate) struct Adopted(pub(crate) Arc<Region>);

impl Drop for Adopted {
    fn drop(&mut self) {
        self.0.retire();
    }
}

impl Span {
    /// Makes a span of the heap a region of its own, where it lies. Any other stays as it is, and so
    /// does this one after an error.
    pub fn adopt(&mut self) -> io::Result<()> {
        let origin = pinwire_os::fork::Origin::here()?;
        self.keeper = match mem::take(&mut self.keeper) {
            Keeper::Heap(allocation) if allocation.initialised > 0 => {
                Keeper::Adopted(Adopted(Region::adopt(allocation, origin)))
            }
            other => other,
        };
        Ok(())
    }

    /// Undoes [`Span::adopt`], unless the span is a piece or a device will not let go of it.
    pub(crate) fn disown(&mut self) {
        let Keeper::Adopted(Adopted(region)) = &self.keeper else { return };
        let region = region.clone();
        self.keeper = Keeper::Nothing;
        self.keeper = Region::into_allocation(region)
            .map_or_else(|region| Keeper::Adopted(Adopted(region)), Keeper::Heap);
    }
}
