//! The steps that all ranks take together, and take again from where they were if one is lost.

use std::collections::VecDeque;
use std::ops::Range;

use pinwire::ErrorKind::{PeerFailed, PeerLeft, PeerLost, Revoked};
use pinwire::{Buf, Group, Min, Request, Result};

use super::copy::Copy;
use super::original::Original;
use super::progress::Progress;

/// Memory is bounded by this many chunks, so that disks and the network all work at once.
const DEPTH: usize = 3;
const CHUNK: u64 = 1 << 20;

/// The file's length and permissions.
pub(super) type Outline = (u64, u32);
pub(super) type Checksum = [u8; blake3::OUT_LEN];
/// A failure that is put into words for other ranks.
pub(super) type Outcome<T> = std::result::Result<T, String>;

pub(super) enum Part {
    Send(Box<Original>),
    Receive(Copy),
}

/// Returns what this rank has to report.
pub(super) fn run(world: Group, mut part: Part) -> Vec<String> {
    let mut group = world.clone();
    let error = loop {
        let error = match attempt(&world, &group, &mut part) {
            Ok(problems) => return problems,
            Err(error) => error,
        };
        // A rank that failed for a reason of its own is on its way out, so it is a loss too.
        if !matches!(error.kind(), PeerLost | PeerLeft | PeerFailed | Revoked) {
            break error.to_string();
        }
        match group.shrink() {
            Ok(rest) if world.translate(0, &rest).is_some() => group = rest,
            Ok(_) => break "rank 0 was lost".into(),
            Err(error) => break error.to_string(),
        }
    };
    match part {
        Part::Receive(copy) if copy.is_in_place() => Vec::new(),
        Part::Receive(_) => vec![format!("rank {} has no copy: {error}", world.rank())],
        Part::Send(_) => vec![error],
    }
}

fn attempt(world: &Group, group: &Group, part: &mut Part) -> Result<Vec<String>> {
    let written = match part {
        Part::Send(_) => u64::MAX,
        Part::Receive(copy) => copy.written(),
    };
    let start = group.all_reduce_one(written, Min)?;
    let outline = from_original(group, part, |original| original.outline())?;
    if let (Part::Receive(copy), Ok(outline)) = (&mut *part, &outline) {
        copy.begin(*outline);
    }
    pipeline(group, part, start..outline.map_or(0, |(len, _)| len))?;

    let checksum = from_original(group, part, Original::checksum)?;
    let outcome = match (part, &checksum) {
        (Part::Receive(copy), Ok(checksum)) => copy.finish(checksum),
        _ => Ok(()),
    };
    let outcomes = group.gather_value(0, &outcome)?;
    // Nobody leaves before rank 0 has heard, so that a rank that finished is never taken for lost.
    let last_step = group.barrier();
    if group.rank() != 0 {
        return last_step.map(|()| Vec::new());
    }
    let problem = |rank| match world.translate(rank, group).map(|place| &outcomes[place]) {
        Some(outcome) => {
            outcome.as_ref().err().map(|why| format!("rank {rank} has no copy: {why}"))
        }
        None => Some(format!("rank {rank} was lost, and may have no copy")),
    };
    Ok(checksum.err().into_iter().chain((1..world.size()).filter_map(problem)).collect())
}

fn from_original<T: serde::Serialize + serde::de::DeserializeOwned>(
    group: &Group,
    part: &mut Part,
    ask: impl FnOnce(&mut Original) -> Outcome<T>,
) -> Result<Outcome<T>> {
    match part {
        Part::Send(original) => group.broadcast_value(0, Some(ask(original))),
        Part::Receive(_) => group.broadcast_value(0, None),
    }
}

fn pipeline(group: &Group, part: &mut Part, range: Range<u64>) -> Result<()> {
    let mut progress = Progress::new(group.rank() == 0, range.end);
    let mut offsets = range.clone().step_by(CHUNK as usize);
    let mut flying: VecDeque<(u64, Request<Buf<u8>>)> = VecDeque::new();
    loop {
        for offset in offsets.by_ref().take(DEPTH - flying.len()) {
            let mut chunk = group.alloc_unzeroed(CHUNK.min(range.end - offset) as usize)?;
            if let Part::Send(original) = part {
                original.read(offset, &mut chunk);
            }
            flying.push_back((offset, group.start_broadcast(0, chunk)));
        }
        let Some((offset, request)) = flying.pop_front() else { return Ok(()) };
        let chunk = request.wait()?;
        if let Part::Receive(copy) = part {
            copy.write(offset, &chunk);
        }
        progress.show(offset + chunk.len() as u64);
    }
}
