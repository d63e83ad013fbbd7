//! pinwire's side of `scripts/compare`, written as any other user of the library would write it.
//!
//! `pinwire-loops LOOP SECONDS SIZE...` prints the nanoseconds of one operation at each size.

#![forbid(unsafe_code)]

mod work;

use anyhow::{Result, bail, ensure};

use crate::work::Work;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [name, seconds, sizes @ ..] = &arguments[..] else {
        bail!("usage: pinwire-loops LOOP SECONDS SIZE...");
    };
    let world = pinwire::init()?;
    if name == "start" {
        world.barrier()?;
        return Ok(world.close()?);
    }
    for size in sizes {
        let size: usize = size.parse()?;
        ensure!(size > 0 && size.is_multiple_of(8), "a size is a positive multiple of 8");
        let nanoseconds = Work::new(&world, size / 8, seconds.parse()?).measure(name)?;
        if world.rank() == 0 {
            println!("{nanoseconds}");
        }
    }
    Ok(world.close()?)
}
