//! The ping-pong as a future on single-threaded tokio.

use std::mem::take;

use anyhow::Result;
use pinwire::Group;
use tokio::runtime::{Builder, Runtime};

use super::{Prepared, Workload, partner};
use crate::batch::check_length;
use crate::pattern::Pattern;

struct Awaited<'a> {
    world: &'a Group,
    peer: usize,
    runtime: Runtime,
    size: usize,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

pub(super) fn prepare(world: &Group, size: usize) -> Prepared<'_> {
    let runtime = Builder::new_current_thread().build()?;
    let (outgoing, incoming) = (vec![0; size], vec![0; size]);
    Ok(Box::new(Awaited { world, peer: partner(world), runtime, size, outgoing, incoming }))
}

impl Workload for Awaited<'_> {
    fn fill(&mut self, seed: u64) {
        Pattern::new(seed, self.world.rank(), 0).write(&mut self.outgoing);
    }

    fn round(&mut self) -> Result<()> {
        self.repeat(1)
    }

    fn verify(&mut self, seed: u64) -> Result<()> {
        Pattern::new(seed, self.peer, 0).verify(&self.incoming)
    }

    fn operations(&self) -> u64 {
        2
    }

    /// Enters the runtime once, as a program would.
    fn repeat(&mut self, rounds: u64) -> Result<()> {
        let Self { world, peer, ref runtime, size, ref mut outgoing, ref mut incoming } = *self;
        let serves = world.rank() < peer;
        runtime.block_on(async {
            for _ in 0..rounds {
                for sends in [serves, !serves] {
                    if sends {
                        *outgoing = world.to(peer).start_send(take(outgoing)).await?;
                    } else {
                        let status;
                        (*incoming, status) =
                            world.from(peer).start_recv_into(take(incoming)).await?;
                        check_length(status.len, size, peer)?;
                    }
                }
            }
            Ok(())
        })
    }
}
