//! An 8-byte ping-pong straight on the `ibverbs` crate, between two pinned threads.
//!
//! `raw-verbs DEVICE GID_INDEX SECONDS` prints the nanoseconds of one way.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;
use std::{env, process, thread};

use anyhow::{Context as _, Result, bail, ensure};
use ibverbs::{CompletionQueue, MemoryRegion, QueuePair, QueuePairEndpoint, ibv_qp_type, ibv_wc};

const STOP: u64 = u64::MAX;
/// The words of the region, which are also the ids of the work requests on them.
const OUTGOING: usize = 0;
const INCOMING: usize = 1;

/// The queue pair is dropped first, so the device never outlives its memory.
struct End<'a> {
    pair: QueuePair<'a>,
    words: MemoryRegion<u64>,
    completions: &'a CompletionQueue<'a>,
    is_posted: [bool; 2],
}

impl End<'_> {
    /// Expects the answer before it sends, so that the answer never finds the queue empty.
    fn send(&mut self, number: u64) -> Result<()> {
        self.wait(OUTGOING)?;
        self.words[OUTGOING] = number;
        self.expect()?;
        self.is_posted[OUTGOING] = true;
        // SAFETY: the word is not touched again until `wait` has seen this send complete.
        Ok(unsafe { self.pair.post_send(&mut self.words, ..INCOMING, OUTGOING as u64) }?)
    }

    fn expect(&mut self) -> Result<()> {
        self.is_posted[INCOMING] = true;
        // SAFETY: the word is not touched again until `wait` has seen this receive complete.
        Ok(unsafe { self.pair.post_receive(&mut self.words, INCOMING.., INCOMING as u64) }?)
    }

    fn receive(&mut self) -> Result<u64> {
        self.wait(INCOMING).map(|()| self.words[INCOMING])
    }

    fn wait(&mut self, word: usize) -> Result<()> {
        let mut room = [ibv_wc::default(); 2];
        while self.is_posted[word] {
            for completion in self.completions.poll(&mut room)? {
                ensure!(completion.is_valid(), "a work request failed: {:?}", completion.error());
                self.is_posted[completion.wr_id() as usize] = false;
            }
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [device, gid, seconds] = &arguments[..] else {
        bail!("usage: raw-verbs DEVICE GID_INDEX SECONDS");
    };
    let (gid, seconds) = (gid.parse()?, seconds.parse()?);
    let ((to_echo, from_serve), (to_serve, from_echo)) = (mpsc::channel(), mpsc::channel());
    // One end cannot tell the other that it has failed, so it ends the process.
    let or_exit = |result: Result<()>| {
        if let Err(error) = result {
            eprintln!("{error:#}");
            process::exit(1);
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| or_exit(with_end(device, gid, 1, (to_serve, from_serve), echo)));
        or_exit(with_end(device, gid, 0, (to_echo, from_echo), |end| serve(end, seconds)));
    });
    Ok(())
}

fn serve(end: &mut End<'_>, seconds: f64) -> Result<()> {
    let round = pinwire_loops::time_round(seconds, |rounds| {
        let start = Instant::now();
        for number in 1..=rounds {
            end.send(number)?;
            ensure!(end.receive()? == number, "corrupt payload");
        }
        Ok(start.elapsed().as_secs_f64())
    })?;
    println!("{}", round / 2.0);
    end.send(STOP)?;
    end.wait(OUTGOING)
}

fn echo(end: &mut End<'_>) -> Result<()> {
    end.expect()?;
    loop {
        match end.receive()? {
            STOP => return Ok(()),
            number => end.send(number)?,
        }
    }
}

fn with_end(
    device: &str,
    gid: u32,
    core: usize,
    (to_other, from_other): (Sender<QueuePairEndpoint>, Receiver<QueuePairEndpoint>),
    run: impl FnOnce(&mut End<'_>) -> Result<()>,
) -> Result<()> {
    pinwire_loops::pin(core)?;
    let devices = ibverbs::devices()?;
    let named = |name: &std::ffi::CStr| name.to_bytes() == device.as_bytes();
    let found = devices.iter().find(|device| device.name().is_some_and(named));
    let context = found.with_context(|| format!("there is no device {device}"))?.open()?;
    let (completions, domain) = (context.create_cq(4, 0)?, context.alloc_pd()?);
    let mut builder = domain.create_qp(&completions, &completions, ibv_qp_type::IBV_QPT_RC);
    let prepared = builder.set_gid_index(gid).set_max_send_wr(2).set_max_recv_wr(2).build()?;
    to_other.send(prepared.endpoint())?;
    let (pair, words) = (prepared.handshake(from_other.recv()?)?, domain.allocate(2)?);
    // A message that comes before the other end is ready is sent again.
    run(&mut End { pair, words, completions: &completions, is_posted: [false; 2] })
}
