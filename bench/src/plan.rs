//! One run of one benchmark, over all its sizes.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pinwire::{Group, Transport};

use crate::benchmarks::partner;
use crate::measure::measure;
use crate::report::{Link, Row};
use crate::{Benchmark, Buffers, Report, size_text};

/// The largest message, which is the most that `take` accepts by default.
pub const MAX_SIZE: usize = 1 << 30;

const REPORTS: u32 = u32::MAX;

/// What to measure.
pub struct Plan {
    /// The work.
    pub benchmark: &'static Benchmark,
    /// How it holds its messages.
    pub buffers: Buffers,
    /// In bytes, ascending.
    pub sizes: Vec<usize>,
    /// About how long each size takes.
    pub budget: Duration,
}

impl Plan {
    /// Refuses a plan that `ranks` ranks cannot run.
    pub fn check(&self, ranks: usize) -> Result<()> {
        let Benchmark { name, buffers, in_pairs, unit, .. } = self.benchmark;
        ensure!(
            !in_pairs || ranks.is_multiple_of(2),
            "{name} runs between pairs of ranks, so it needs an even number of them, not {ranks}"
        );
        let sizes_fit = self.sizes.iter().all(|size| size.is_multiple_of(*unit));
        ensure!(sizes_fit || *unit > 0, "{name} carries no data, so leave --sizes out");
        ensure!(sizes_fit, "{name} runs only on sizes that are multiples of {unit} bytes");
        let choices: Vec<_> = buffers.iter().map(|buffers| buffers.name()).collect();
        ensure!(buffers.contains(&self.buffers), "{name} runs only on {}", choices.join(" or "));
        Ok(())
    }

    /// Every rank calls this, and rank 0 gets the report. `starting` is told the index of each size.
    pub fn run(&self, world: &Group, mut starting: impl FnMut(usize)) -> Result<Option<Report>> {
        self.check(world.size())?;
        self.agree(world)?;
        let links = self.links(world)?;
        let at_once = if self.benchmark.in_pairs { world.size() / 2 } else { 1 };
        let mut results = Vec::new();
        for (index, &size) in self.sizes.iter().enumerate() {
            starting(index);
            let timing = (self.benchmark.prepare)(world, self.buffers, size)
                .and_then(|mut work| measure(world, &mut *work, self.budget))
                .with_context(|| format!("rank {} failed at {}", world.rank(), size_text(size)))?;
            results.push(Row::new(size, at_once, &timing));
        }
        Ok((world.rank() == 0).then(|| Report::new(self, world.size(), links, results)))
    }

    /// Ranks that are started by hand may be given different options, and would then hang.
    fn agree(&self, world: &Group) -> Result<()> {
        let Self { benchmark: Benchmark { name, .. }, buffers, sizes, budget } = self;
        let mine = format!("{name} on {} of {sizes:?} bytes for {budget:?}", buffers.name());
        if world.rank() == 0 {
            (1..world.size()).try_for_each(|rank| world.to(rank).tag(REPORTS).send_value(&mine))?;
        } else {
            let (first, _) = world.from(0).tag(REPORTS).recv_value::<String>()?;
            ensure!(first == mine, "rank 0 runs {first}, but rank {} runs {mine}", world.rank());
        }
        Ok(())
    }

    /// What carries the timed traffic: on rank 0, that of every rank.
    fn links(&self, world: &Group) -> Result<BTreeSet<Link>> {
        let is_peer = |&rank: &usize| {
            if self.benchmark.in_pairs { rank == partner(world) } else { rank != world.rank() }
        };
        let mut links = BTreeSet::new();
        for peer in (0..world.size()).filter(is_peer) {
            let transport = world.transport_to(peer)?;
            let device = world.device().filter(|_| transport == Transport::Verbs);
            links.insert(Link { transport: transport.to_string(), device: device.map(Into::into) });
        }
        if world.rank() == 0 {
            for rank in 1..world.size() {
                links.extend(world.from(rank).tag(REPORTS).recv_value::<Vec<Link>>()?.0);
            }
        } else {
            world.to(0).tag(REPORTS).send_value(&links)?;
        }
        Ok(links)
    }
}
