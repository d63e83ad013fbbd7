//! Collectives of `f64`s, one for one as in `../../c/collectives.h`.
//!
//! A loop is called `[started-]KIND[-one-root]`. Without that ending, each rank is the root in turn.

use std::mem::take;
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use pinwire::Sum;

use super::Work;

#[derive(Clone, Copy)]
enum Kind {
    Barrier,
    Broadcast,
    Reduce,
    AllReduce,
    Scan,
    ExclusiveScan,
    ReduceScatter,
    Gather,
    AllGather,
    Scatter,
    AllToAll,
}

/// A call that works in place uses only the output.
struct Buffers {
    input: Vec<f64>,
    output: Vec<f64>,
}

impl Work<'_> {
    pub(super) fn collective(&self, name: &str) -> Result<f64> {
        let (is_started, has_one_root) =
            (name.starts_with("started-"), name.ends_with("-one-root"));
        let (me, ranks) = (self.world.rank(), self.world.size());
        let (kind, parts_in, parts_out) =
            match name.trim_start_matches("started-").trim_end_matches("-one-root") {
                "barrier" => (Kind::Barrier, 0, 0),
                "broadcast" => (Kind::Broadcast, 0, 1),
                "reduce" => (Kind::Reduce, 0, 1),
                "allreduce" => (Kind::AllReduce, 0, 1),
                "scan" => (Kind::Scan, 0, 1),
                "exclusive-scan" => (Kind::ExclusiveScan, 0, 1),
                "reduce-scatter" => (Kind::ReduceScatter, ranks, 1),
                "gather" => (Kind::Gather, 1, ranks),
                "allgather" => (Kind::AllGather, 1, ranks),
                "scatter" => (Kind::Scatter, ranks, 1),
                "alltoall" => (Kind::AllToAll, ranks, ranks),
                _ => bail!("pinwire has no loop called {name}"),
            };
        let call = |root, buffers: &mut Buffers| match is_started {
            true => self.start_and_wait(kind, root, buffers),
            false => self.call(kind, root, buffers),
        };
        let terms = |parts: usize| (0..parts * self.words).map(|index| term(me, index)).collect();
        let mut buffers = Buffers { input: terms(parts_in), output: terms(parts_out) };
        let mut root = 0;
        let time = self.time(1, || {
            root = if has_one_root || root + 1 == ranks { 0 } else { root + 1 };
            Ok(call(root, &mut buffers)?)
        })?;
        buffers.output.iter_mut().zip(0..).for_each(|(number, index)| *number = term(me, index));
        call(0, &mut buffers)?;
        self.check_collective(kind, &buffers.output).map(|()| time)
    }

    pub(super) fn all_reduce_bufs(&self) -> Result<f64> {
        let mut numbers = self.world.alloc::<f64>(self.words)?;
        let time = self.time(1, || Ok(self.world.all_reduce(&mut numbers, Sum)?))?;
        let me = self.world.rank();
        numbers.iter_mut().zip(0..).for_each(|(number, index)| *number = term(me, index));
        self.world.all_reduce(&mut numbers, Sum)?;
        self.check_collective(Kind::AllReduce, &numbers).map(|()| time)
    }

    /// Parts are of the given size and of half as much, by turns.
    pub(super) fn all_to_all_varying(&self) -> Result<f64> {
        let (me, ranks) = (self.world.rank(), self.world.size());
        let count = |from: usize, to: usize| self.words / (2 - (from + to) % 2);
        let counts: Vec<_> = (0..ranks).map(|to| count(me, to)).collect();
        let outgoing: Vec<_> = (0..ranks * self.words).map(|index| term(me, index)).collect();
        let mut incoming = vec![0.0; ranks * self.words];
        let time = self.time(1, || {
            Ok(self.world.all_to_all_varying_into(&outgoing, &counts, &mut incoming).map(drop)?)
        })?;
        let part = |from| {
            let start: usize = (0..me).map(|to| count(from, to)).sum();
            (start..start + count(from, me)).map(move |index| term(from, index))
        };
        ensure!((0..ranks).flat_map(part).zip(incoming).all(|(a, b)| a == b), "wrong result");
        Ok(time)
    }

    fn call(&self, kind: Kind, root: usize, buffers: &mut Buffers) -> pinwire::Result<()> {
        let (world, Buffers { input, output }) = (self.world, buffers);
        match kind {
            Kind::Barrier => world.barrier(),
            Kind::Broadcast => world.broadcast(root, output),
            Kind::Reduce => world.reduce(root, output, Sum),
            Kind::AllReduce => world.all_reduce(output, Sum),
            Kind::Scan => world.scan(output, Sum),
            Kind::ExclusiveScan => world.exclusive_scan(output, Sum),
            Kind::ReduceScatter => world.reduce_scatter(input, output, Sum),
            Kind::Gather => world.gather(root, input, output),
            Kind::AllGather => world.all_gather(input, output),
            Kind::Scatter => world.scatter(root, input, output),
            Kind::AllToAll => world.all_to_all(input, output),
        }
    }

    fn start_and_wait(
        &self,
        kind: Kind,
        root: usize,
        buffers: &mut Buffers,
    ) -> pinwire::Result<()> {
        let (world, Buffers { input, output }) = (self.world, buffers);
        let data = take(output);
        match kind {
            Kind::Barrier => world.start_barrier().wait()?,
            Kind::Broadcast => *output = world.start_broadcast(root, data).wait()?,
            Kind::Reduce => *output = world.start_reduce(root, data, Sum).wait()?,
            Kind::AllReduce => *output = world.start_all_reduce(data, Sum).wait()?,
            Kind::Scan => *output = world.start_scan(data, Sum).wait()?,
            Kind::ExclusiveScan => *output = world.start_exclusive_scan(data, Sum).wait()?,
            Kind::ReduceScatter => {
                (*input, *output) = world.start_reduce_scatter(take(input), data, Sum).wait()?;
            }
            Kind::Gather => {
                (*input, *output) = world.start_gather(root, take(input), data).wait()?
            }
            Kind::AllGather => {
                (*input, *output) = world.start_all_gather(take(input), data).wait()?
            }
            Kind::Scatter => {
                (*input, *output) = world.start_scatter(root, take(input), data).wait()?
            }
            Kind::AllToAll => {
                (*input, *output) = world.start_all_to_all(take(input), data).wait()?
            }
        }
        Ok(())
    }

    /// Checks the output of a call whose root was rank 0.
    fn check_collective(&self, kind: Kind, output: &[f64]) -> Result<()> {
        let (me, ranks, words) = (self.world.rank(), self.world.size(), self.words);
        for (part, numbers) in output.chunks(words).enumerate() {
            let (senders, first): (Range<usize>, _) = match kind {
                Kind::Reduce | Kind::Gather if me != 0 => return Ok(()),
                Kind::Barrier | Kind::Broadcast => (0..1, 0),
                Kind::Reduce | Kind::AllReduce => (0..ranks, 0),
                Kind::Scan => (0..me + 1, 0),
                Kind::ExclusiveScan => (0..me, 0),
                Kind::ReduceScatter => (0..ranks, me * words),
                Kind::Gather | Kind::AllGather => (part..part + 1, 0),
                Kind::Scatter => (0..1, me * words),
                Kind::AllToAll => (part..part + 1, me * words),
            };
            let step = senders.len() as f64;
            let base: f64 = senders.map(|rank| term(rank, first)).sum();
            let is_right = |(&number, index): (&f64, u32)| number == base + step * f64::from(index);
            ensure!(numbers.iter().zip(0..).all(is_right), "wrong result");
        }
        Ok(())
    }
}

/// Sums of these are exact.
fn term(rank: usize, index: usize) -> f64 {
    (((rank + 1) << 28) + index) as i64 as f64
}
