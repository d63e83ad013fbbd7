//! Runs pinwire and its peers in turn. `scripts/compare` builds the programs and starts this one.

#![forbid(unsafe_code)]

mod entrant;
mod mpi;
mod rows;
mod table;
mod turns;
mod verbs;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::entrant::{Entrant, Role, Setup};
use crate::rows::{Fabric, HOST_ROWS, Row, SOFT_ROCE_ROWS, check_selection, is_selected};
use crate::table::Times;
use crate::turns::Placement;

/// Times pinwire beside its peers, interleaved and pinned
#[derive(Parser)]
#[command(bin_name = "scripts/compare")]
struct Args {
    /// Rows, or their first words, as in `shm-8 tcp` [default: all]
    #[arg(value_delimiter = ',')]
    rows: Vec<String>,
    /// Peers and floors, or their first words, as in `ucx,mpich`; `pinwire` runs alone [default: all]
    #[arg(long, value_delimiter = ',')]
    peers: Vec<String>,
    /// How many times each program runs
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// The length of a timed loop [default: 0.1, or 1 on soft-RoCE]
    #[arg(long)]
    seconds: Option<f64>,
    /// Compare over verbs, on soft-RoCE
    #[arg(long)]
    soft_roce: bool,
    /// Show every peer in a sweep, and not only the best
    #[arg(long)]
    verbose: bool,
    /// Show the rows and who enters them, and run nothing
    #[arg(long)]
    list: bool,
    #[arg(long, hide = true)]
    programs: PathBuf,
    #[arg(long, hide = true)]
    conda: Option<PathBuf>,
}

fn main() -> ExitCode {
    compare(&Args::parse()).map_or_else(
        |error| {
            eprintln!("compare: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn compare(args: &Args) -> Result<()> {
    let (rows, seconds) = if args.soft_roce { (SOFT_ROCE_ROWS, 1.0) } else { (HOST_ROWS, 0.1) };
    let seconds = args.seconds.unwrap_or(seconds);
    ensure!(seconds > 0.0 && seconds <= 3600.0, "--seconds is more than 0, and at most 3600");
    let (programs, conda) = (args.programs.clone(), args.conda.clone());
    let setup = Setup { programs, conda, cores: keep_to_two_cores()?, seconds };
    let contests = select(args, rows, &setup)?;
    if args.list {
        for (row, entrants) in &contests {
            let names: Vec<_> = entrants.iter().map(|entrant| entrant.name).collect();
            println!("{:<16} {}", row.name, names.join(" "));
        }
        return Ok(());
    }

    println!("Time of one operation: {} runs of {seconds} s on cores {:?}", args.runs, setup.cores);
    println!("{}", table::heading());
    let mut failures = 0;
    for (row, mut entrants) in contests {
        let is_placed = !args.soft_roce && !row.on_one_core;
        let distance = || is_placed.then(|| setup.distance()).transpose();
        match turns::take(row, &mut entrants, args.runs.into(), distance) {
            Ok((placements, failed)) => {
                placements.iter().for_each(|placement| print(args, row, &entrants, placement));
                failures += failed;
            }
            Err(error) => {
                eprintln!("compare: {error:#}");
                failures += entrants.len();
            }
        }
    }
    ensure!(failures == 0, "{failures} of the programs failed, and are missing above");
    Ok(())
}

fn print(args: &Args, row: &Row, entrants: &[Entrant], placement: &Placement) {
    let mut note =
        placement.distance.map(|time| format!(", cores {time:.0} ns apart")).unwrap_or_default();
    match placement.fewest_runs() {
        // The best peer may be the one that is missing.
        0 => return println!("{}{note}: not every program ran so", row.name),
        fewest if fewest < args.runs.into() => note += &format!(", some with only {fewest} runs"),
        _ => {}
    }
    for (index, &size) in row.sizes.iter().enumerate() {
        let times = entrants.iter().zip(&placement.runs).filter_map(|(entrant, runs)| {
            let runs = runs.iter().flatten().map(|run| run[index]);
            Times::of(entrant.name, entrant.role, runs.collect())
        });
        let is_brief = row.sizes.len() > 1 && !args.verbose;
        let mut lines = table::lines(row, size, &times.collect::<Vec<_>>(), is_brief);
        lines[0] += &note;
        println!("{}", lines.join("\n"));
    }
}

fn select<'a>(args: &Args, rows: &'a [Row], setup: &Setup) -> Result<Vec<(&'a Row, Vec<Entrant>)>> {
    check_selection(&args.rows, &rows.iter().map(|row| row.name).collect::<Vec<_>>(), "row")?;
    let enter = |row: &'a Row| {
        let peers = match (row.unburdened, row.fabric) {
            (Some(work), _) => {
                let alone = setup.pinwire(&Row { work, ranks: 2, ..*row });
                vec![Entrant { name: "unburdened", role: Role::Peer, ..alone }]
            }
            (None, Fabric::Verbs) => verbs::peers(setup, row),
            (None, _) => mpi::peers(setup, row),
        };
        let all = [setup.pinwire(row)].into_iter().chain(peers).chain(setup.floor(row));
        (row, all.collect::<Vec<_>>())
    };
    let mut contests: Vec<_> = rows.iter().map(enter).collect();
    let entrants = contests.iter().flat_map(|(_, entrants)| entrants);
    let mut names: Vec<_> = entrants.map(|entrant| entrant.name).collect();
    names.sort_unstable();
    names.dedup();
    check_selection(&args.peers, &names, "peer")?;
    contests.retain(|(row, _)| is_selected(&args.rows, row.name));
    for (_, entrants) in &mut contests {
        entrants.retain(|one| one.role == Role::Ours || is_selected(&args.peers, one.name));
    }
    Ok(contests)
}

/// Every program inherits the restriction.
fn keep_to_two_cores() -> Result<[usize; 2]> {
    let allowed = sched_getaffinity(None).context("cannot find the allowed cores")?;
    let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    let (Some(first), Some(second)) = (cores.next(), cores.next()) else {
        bail!("the comparison needs two cores");
    };
    let mut both = CpuSet::new();
    both.set(first);
    both.set(second);
    sched_setaffinity(None, &both).context("cannot keep to two cores")?;
    Ok([first, second])
}
