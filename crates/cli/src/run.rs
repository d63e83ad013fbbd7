//! `pinwire run`: starts the ranks of a job on this host.

use std::ffi::OsString;

use anyhow::Result;
use clap::ValueEnum;

use crate::launch::{self, Job};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    ranks: u32,
    /// The transport between ranks [default: PINWIRE_TRANSPORT, or else auto]
    #[arg(long, ignore_case = true)]
    transport: Option<Transport>,
    /// Leave the other ranks running when one fails
    #[arg(long)]
    keep_going: bool,
    /// The program that every rank runs, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// A value of `--transport`.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Transport {
    Auto,
    Verbs,
    Shm,
    Tcp,
}

impl Transport {
    /// The spelling in `PINWIRE_TRANSPORT`.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Verbs => "verbs",
            Self::Shm => "shm",
            Self::Tcp => "tcp",
        }
    }

    /// The same choice, for a builder.
    pub(crate) fn choice(self) -> Option<pinwire::Transport> {
        match self {
            Self::Auto => None,
            Self::Verbs => Some(pinwire::Transport::Verbs),
            Self::Shm => Some(pinwire::Transport::Shm),
            Self::Tcp => Some(pinwire::Transport::Tcp),
        }
    }
}

pub(crate) fn main(args: Args) -> Result<u8> {
    let mut job = Job::on_this_host(args.command, args.ranks)?;
    job.plan.keep_going = args.keep_going;
    if let Some(transport) = args.transport {
        job.set("PINWIRE_TRANSPORT", transport.name());
    }
    launch::run(&job)
}
