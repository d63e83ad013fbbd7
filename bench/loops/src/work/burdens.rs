//! The blocking ping-pong, in circumstances that should not slow it.

use std::thread;

use anyhow::{Result, ensure};

use super::Work;

const UNMATCHED: u32 = 10_000;
const LATER: u32 = 1;

impl Work<'_> {
    pub(super) fn among_unmatched(&self) -> Result<f64> {
        let Self { world, peer, .. } = *self;
        (1..=UNMATCHED).try_for_each(|tag| world.to(peer).tag(tag).send(&[tag]))?;
        let time = self.pingpong()?;
        for tag in 1..=UNMATCHED {
            ensure!(world.from(peer).tag(tag).recv_vec::<u32>()?.0 == [tag], "corrupt payload");
        }
        Ok(time)
    }

    pub(super) fn beside_request(&self) -> Result<f64> {
        let Self { world, peer, words, .. } = *self;
        let outstanding = world.from(peer).tag(LATER).start_recv_into(vec![0u64; words]);
        let time = self.pingpong()?;
        world.to(peer).tag(LATER).send(&self.written(vec![0; words]))?;
        self.check(&outstanding.wait()?.0).map(|()| time)
    }

    pub(super) fn beside_window(&self) -> Result<f64> {
        let window = self.world.window::<u64>(self.words)?;
        let time = self.pingpong()?;
        window.close()?;
        Ok(time)
    }

    /// On another thread than the one that did the set-up and a whole ping-pong.
    pub(super) fn second_thread(&self) -> Result<f64> {
        self.pingpong()?;
        thread::scope(|scope| scope.spawn(|| self.pingpong()).join().expect("the thread panicked"))
    }
}
