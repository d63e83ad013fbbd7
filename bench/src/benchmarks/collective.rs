//! Collectives of all the ranks, one after another.

use anyhow::{Result, ensure};
use pinwire::{Group, InPlace, Sum};

use super::{Benchmark, Prepared, Workload};
use crate::batch::Buffers;
use crate::pattern::Pattern;

const SIZES: &[usize] = &[8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 1 << 20];

pub(super) const BARRIER: Benchmark = Benchmark {
    name: "barrier",
    operation: "a barrier",
    sizes: &[0],
    buffers: &[Buffers::Slices],
    in_pairs: false,
    unit: 0,
    prepare: |world, _, _| Ok(Box::new(Barrier(world))),
};

pub(super) const BROADCAST: Benchmark = Benchmark {
    name: "broadcast",
    operation: "a broadcast from rank 0",
    sizes: SIZES,
    buffers: &[Buffers::Slices, Buffers::Bufs],
    in_pairs: false,
    unit: 1,
    prepare: |world, buffers, size| match buffers {
        Buffers::Slices => Ok(Box::new(Broadcast { world, data: vec![0; size] })),
        _ => Ok(Box::new(Broadcast { world, data: world.alloc(size)? })),
    },
};

pub(super) const ALL_REDUCE: Benchmark = Benchmark {
    name: "allreduce",
    operation: "a sum of f64s",
    unit: size_of::<f64>(),
    prepare: |world, buffers, size| reduction(world, buffers, size, None),
    ..BROADCAST
};

pub(super) const REDUCE: Benchmark = Benchmark {
    name: "reduce",
    operation: "a sum of f64s at rank 0",
    prepare: |world, buffers, size| reduction(world, buffers, size, Some(0)),
    ..ALL_REDUCE
};

pub(super) const ALL_GATHER: Benchmark = Benchmark {
    name: "allgather",
    operation: "a part of this size from each rank to all",
    prepare: |world, _, size| {
        Ok(Box::new(AllGather { world, part: vec![0; size], whole: vec![0; size * world.size()] }))
    },
    ..ALL_TO_ALL
};

pub(super) const ALL_TO_ALL: Benchmark = Benchmark {
    name: "alltoall",
    operation: "a message of this size from each rank to each",
    sizes: SIZES,
    unit: 1,
    prepare: |world, _, size| {
        let buffer = || vec![0; size * world.size()];
        Ok(Box::new(AllToAll { world, size, outgoing: buffer(), incoming: buffer() }))
    },
    ..BARRIER
};

struct Barrier<'a>(&'a Group);

impl Workload for Barrier<'_> {
    fn fill(&mut self, _: u64) {}

    fn round(&mut self) -> Result<()> {
        Ok(self.0.barrier()?)
    }

    fn verify(&mut self, _: u64) -> Result<()> {
        Ok(())
    }
}

struct Broadcast<'a, D> {
    world: &'a Group,
    data: D,
}

impl<D: InPlace<Element = u8> + AsMut<[u8]>> Workload for Broadcast<'_, D> {
    fn fill(&mut self, seed: u64) {
        Pattern::new(seed, self.world.rank(), 0).write(self.data.as_mut());
    }

    fn round(&mut self) -> Result<()> {
        Ok(self.world.broadcast(0, &mut self.data)?)
    }

    fn verify(&mut self, seed: u64) -> Result<()> {
        Pattern::new(seed, 0, 0).verify(self.data.as_mut())
    }
}

struct Reduction<'a, D> {
    world: &'a Group,
    /// Without one, every rank gets the sum.
    root: Option<usize>,
    data: D,
}

fn reduction(world: &Group, buffers: Buffers, size: usize, root: Option<usize>) -> Prepared<'_> {
    let len = size / size_of::<f64>();
    match buffers {
        Buffers::Slices => Ok(Box::new(Reduction { world, root, data: vec![0.0; len] })),
        _ => Ok(Box::new(Reduction { world, root, data: world.alloc(len)? })),
    }
}

/// A sum in place would overflow, so the timed rounds add zeroes and one more round is checked.
impl<D: InPlace<Element = f64> + AsMut<[f64]>> Workload for Reduction<'_, D> {
    fn fill(&mut self, _: u64) {
        self.data.as_mut().fill(0.0);
    }

    fn round(&mut self) -> Result<()> {
        Ok(match self.root {
            Some(root) => self.world.reduce(root, &mut self.data, Sum),
            None => self.world.all_reduce(&mut self.data, Sum),
        }?)
    }

    fn verify(&mut self, seed: u64) -> Result<()> {
        let (me, ranks) = (self.world.rank() as u64, self.world.size() as u64);
        self.data.as_mut().iter_mut().zip(seed..).for_each(|(x, base)| *x += (base + me) as f64);
        self.round()?;
        if self.root.is_some_and(|root| root != self.world.rank()) {
            return Ok(());
        }
        let sums = (seed..).map(|base| (ranks * base + ranks * (ranks - 1) / 2) as f64);
        let wrong = self.data.as_mut().iter().zip(sums).position(|(&got, sum)| got != sum);
        ensure!(wrong.is_none(), "corrupt payload: sum {} is wrong", wrong.unwrap_or_default());
        Ok(())
    }
}

struct AllGather<'a> {
    world: &'a Group,
    part: Vec<u8>,
    whole: Vec<u8>,
}

impl Workload for AllGather<'_> {
    fn fill(&mut self, seed: u64) {
        Pattern::new(seed, self.world.rank(), 0).write(&mut self.part);
    }

    fn round(&mut self) -> Result<()> {
        Ok(self.world.all_gather(&self.part, &mut self.whole)?)
    }

    fn verify(&mut self, seed: u64) -> Result<()> {
        let mut parts = self.whole.chunks(self.part.len().max(1)).enumerate();
        parts.try_for_each(|(from, part)| Pattern::new(seed, from, 0).verify(part))
    }
}

struct AllToAll<'a> {
    world: &'a Group,
    size: usize,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

impl Workload for AllToAll<'_> {
    fn fill(&mut self, seed: u64) {
        for (to, part) in self.outgoing.chunks_mut(self.size.max(1)).enumerate() {
            Pattern::new(seed, self.world.rank(), to).write(part);
        }
    }

    fn round(&mut self) -> Result<()> {
        Ok(self.world.all_to_all(&self.outgoing, &mut self.incoming)?)
    }

    fn verify(&mut self, seed: u64) -> Result<()> {
        let mut parts = self.incoming.chunks(self.size.max(1)).enumerate();
        parts.try_for_each(|(from, part)| Pattern::new(seed, from, self.world.rank()).verify(part))
    }
}
