//! One-sided accesses, one at a time. In each pair the lower rank acts, and the other only waits.

use std::mem;

use anyhow::{Result, ensure};
use pinwire::{Buf, Group, Window};

use super::{Benchmark, Prepared, Workload, partner};
use crate::Buffers;
use crate::pattern::Pattern;

pub(super) const GET: Benchmark = Benchmark {
    name: "get",
    operation: "a get, there and back",
    sizes: &[8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 1 << 20],
    buffers: &[Buffers::Slices, Buffers::Bufs],
    in_pairs: true,
    unit: 1,
    prepare: |world, buffers, size| Copies::prepare(world, buffers, size, false),
};

pub(super) const PUT: Benchmark = Benchmark {
    name: "put",
    operation: "a put and its flush",
    prepare: |world, buffers, size| Copies::prepare(world, buffers, size, true),
    ..GET
};

pub(super) const ATOMIC: Benchmark = Benchmark {
    name: "atomic",
    operation: "a fetch-and-add, there and back",
    sizes: &[8],
    buffers: &[Buffers::Slices],
    in_pairs: true,
    unit: 8,
    prepare: Additions::prepare,
};

struct Copies {
    window: Window<u8>,
    me: usize,
    partner: usize,
    is_put: bool,
    buffers: Buffers,
    local: Buf<u8>,
    /// How the last fill of this rank's own part went.
    filled: pinwire::Result<()>,
}

impl Copies {
    fn prepare(world: &Group, buffers: Buffers, size: usize, is_put: bool) -> Prepared<'_> {
        let (window, local) = (world.window(size)?, world.alloc(size)?);
        let (me, partner) = (world.rank(), partner(world));
        Ok(Box::new(Self { window, me, partner, is_put, buffers, local, filled: Ok(()) }))
    }
}

impl Workload for Copies {
    fn fill(&mut self, seed: u64) {
        Pattern::new(seed, self.me, 0).write(&mut self.local);
        self.filled = self.window.put(self.me, 0, &self.local);
    }

    fn round(&mut self) -> Result<()> {
        let Self { window, partner, local, .. } = self;
        match (self.is_put, self.buffers) {
            _ if self.me > *partner => return Ok(()),
            (false, Buffers::Slices) => window.get(*partner, 0, local)?,
            (true, Buffers::Slices) => window.put(*partner, 0, local)?,
            (false, _) => *local = window.start_get(*partner, 0, mem::take(local)).wait()?,
            (true, _) => *local = window.start_put(*partner, 0, mem::take(local)).wait()?,
        }
        if self.is_put {
            window.flush(*partner)?;
        }
        Ok(())
    }

    fn verify(&mut self, seed: u64) -> Result<()> {
        mem::replace(&mut self.filled, Ok(()))?;
        match (self.is_put, self.me < self.partner) {
            (true, false) => self.window.get(self.me, 0, &mut self.local)?,
            (false, true) => {}
            _ => return Ok(()),
        }
        Pattern::new(seed, self.partner, 0).verify(&self.local)
    }
}

struct Additions {
    window: Window<u64>,
    /// Absent on the rank that only waits.
    target: Option<usize>,
    added: u64,
    last_seen: u64,
}

impl Additions {
    fn prepare(world: &Group, _: Buffers, size: usize) -> Prepared<'_> {
        ensure!(size == 8, "an atomic has 8 bytes; leave --sizes out");
        let target = Some(partner(world)).filter(|&partner| world.rank() < partner);
        Ok(Box::new(Self { window: world.window(1)?, target, added: 0, last_seen: 0 }))
    }
}

impl Workload for Additions {
    fn fill(&mut self, _: u64) {}

    fn round(&mut self) -> Result<()> {
        if let Some(target) = self.target {
            self.last_seen = self.window.fetch_add(target, 0, 1)?;
            self.added += 1;
        }
        Ok(())
    }

    fn verify(&mut self, _: u64) -> Result<()> {
        let Self { added, last_seen, .. } = *self;
        let is_exact = self.target.is_none() || last_seen + 1 == added;
        ensure!(is_exact, "corrupt counter: addition {added} found {last_seen}");
        Ok(())
    }
}
