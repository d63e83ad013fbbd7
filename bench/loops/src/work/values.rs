//! Ping-pongs of serde values. The peers send the same data as plain bytes.

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Work;

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Reading {
    sensor: u32,
    level: f32,
}

impl Work<'_> {
    pub(super) fn small_value(&self) -> Result<f64> {
        ensure!(self.words == 1, "the small value holds 8 bytes");
        let reading = |rank| Reading { sensor: 1000 + rank as u32, level: 0.1 };
        let (time, incoming) = self.value_pingpong(&reading(self.world.rank()))?;
        ensure!(incoming == reading(self.peer), "corrupt payload");
        Ok(time)
    }

    pub(super) fn vec_value(&self) -> Result<f64> {
        let (time, incoming) = self.value_pingpong(&self.written(vec![0; self.words]))?;
        self.check(&incoming).map(|()| time)
    }

    /// Also returns the last value that came.
    fn value_pingpong<T>(&self, outgoing: &T) -> Result<(f64, T)>
    where
        T: Default + Serialize + DeserializeOwned,
    {
        let Self { world, peer, .. } = *self;
        let mut incoming = T::default();
        let time = self.time(2, || {
            for sends in [self.is_first, !self.is_first] {
                if sends {
                    world.to(peer).send_value(outgoing)?;
                } else {
                    incoming = world.from(peer).recv_value()?.0;
                }
            }
            Ok(())
        })?;
        Ok((time, incoming))
    }
}
