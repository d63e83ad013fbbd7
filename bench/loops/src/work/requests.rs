//! Non-blocking calls on `Vec`s, and the ways of waiting for them.

use std::mem::take;

use anyhow::{Result, ensure};
use pinwire::{wait_all, wait_any};

use super::{STREAM_WINDOW, Work};

impl Work<'_> {
    pub(super) fn requests(&self) -> Result<f64> {
        let Self { world, peer, .. } = *self;
        let window = self.window(STREAM_WINDOW);
        if peer == world.size() {
            return self.time(window, || Ok(()));
        }
        let mut payloads = vec![self.written(vec![0; self.words]); window];
        let time = self.time(window, || {
            if self.is_first {
                let sends = payloads.drain(..).map(|payload| world.to(peer).start_send(payload));
                payloads = wait_all(sends.collect::<Vec<_>>())?;
            } else {
                let start = |payload| world.from(peer).start_recv_into(payload);
                let arrived = wait_all(payloads.drain(..).map(start).collect::<Vec<_>>())?;
                payloads.extend(arrived.into_iter().map(|(payload, _)| payload));
            }
            self.acknowledge()
        })?;
        if !self.is_first {
            payloads.iter().try_for_each(|payload| self.check(payload))?;
        }
        Ok(time)
    }

    pub(super) fn both_ways(&self) -> Result<f64> {
        let Self { world, previous, next, words, .. } = *self;
        let (mut outgoing, mut incoming) = (self.written(vec![0; words]), vec![0; words]);
        let time = self.time(1, || {
            let receiving = world.from(previous).start_recv_into(take(&mut incoming));
            let sending = world.to(next).start_send(take(&mut outgoing));
            (outgoing, (incoming, _)) = wait_all((sending, receiving))?;
            Ok(())
        })?;
        self.check(&incoming).map(|()| time)
    }

    pub(super) fn tested_barrier(&self) -> Result<f64> {
        self.time(1, || {
            let mut request = self.world.start_barrier();
            while !request.test() {}
            Ok(request.wait()?)
        })
    }

    /// One of `count` receives, which are all started and then taken by `wait_any`.
    pub(super) fn any_of(&self, count: usize) -> Result<f64> {
        let Self { world, peer, words, .. } = *self;
        let outgoing = self.written(vec![0; words]);
        self.time(count, || {
            if self.is_first {
                (0..count).try_for_each(|_| world.to(peer).send(&outgoing))?;
            } else {
                let start = |_| world.from(peer).start_recv_into(vec![0u64; words]);
                let (mut receives, mut ended) = ((0..count).map(start).collect(), 0);
                while let Some((_, result)) = wait_any(&mut receives) {
                    self.check(&result?.0)?;
                    ended += 1;
                }
                ensure!(ended == count, "{ended} of {count} receives ended");
            }
            self.acknowledge()
        })
    }
}
