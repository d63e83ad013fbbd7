//! `pinwire cast`: copies a file from rank 0 to every other rank.

mod copy;
mod original;
mod progress;
mod transfer;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use self::copy::Copy;
use self::original::Original;
use self::transfer::Part;
use crate::report;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file to read on rank 0
    source: PathBuf,
    /// The file or directory to write on every other rank; {rank} is replaced by its number
    destination: String,
}

pub(crate) fn main(args: Args) -> Result<u8> {
    let world = pinwire::init()?;
    ensure!(
        world.size() > 1,
        "there is no other rank to copy to; start this under a launcher, as in `srun pinwire cast` \
         or `pinwire run -n 4 --keep-going -- pinwire cast`"
    );
    let part = match world.rank() {
        0 => Part::Send(Box::new(Original::open(&args.source))),
        rank => {
            let destination = args.destination.replace("{rank}", &rank.to_string());
            Part::Receive(Copy::new(destination.into(), &args.source))
        }
    };
    let problems = transfer::run(world, part);
    problems.iter().for_each(report::say);
    Ok((!problems.is_empty()).into())
}
