//! Every way to send bytes and to receive them, and a run through their pairings.

use std::thread;

use pinwire::{Buffer, BufferMut, Group, Receiver, Request, Status};

use crate::harness::*;

/// What a receive must leave alone, past the end of its message.
const SPARE: [u8; 64] = [0xEE; 64];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sending {
    Slice,
    Timed,
    Try,
    Vec,
    Buf,
    Piece,
    Frozen,
    Give,
    Synchronous,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Receiving {
    Slice,
    Try,
    Vec,
    Buf,
    NewVec,
    Take,
    Claim,
}

pub(crate) const SENDS: [Sending; 9] = {
    use Sending::*;
    [Slice, Timed, Try, Vec, Buf, Piece, Frozen, Give, Synchronous]
};

pub(crate) const RECEIVES: [Receiving; 7] = {
    use Receiving::*;
    [Slice, Try, Vec, Buf, NewVec, Take, Claim]
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    pub(crate) len: usize,
    pub(crate) sending: Sending,
    pub(crate) receiving: Receiving,
    /// Whether the message is there before its receive starts.
    pub(crate) is_unexpected: bool,
}

pub(crate) fn every_pairing(len: usize) -> impl Iterator<Item = Case> {
    let pairs =
        SENDS.into_iter().flat_map(|sending| RECEIVES.map(|receiving| (sending, receiving)));
    pairs.flat_map(move |(sending, receiving)| {
        [false, true].map(|is_unexpected| Case { len, sending, receiving, is_unexpected })
    })
}

/// Sends each case from rank 0 to rank 1.
pub(crate) fn run(world: &Group, cases: impl IntoIterator<Item = Case>) {
    for (seed, case) in cases.into_iter().enumerate() {
        if world.rank() == 0 { send(world, case, seed) } else { receive(world, case, seed) }
    }
}

fn send(world: &Group, case: Case, seed: usize) {
    fn send_owned<B: Buffer + AsRef<[u8]>>(request: Request<B>, seed: usize, len: usize) {
        assert_pattern(request.wait().unwrap().as_ref(), seed, len);
    }

    let (to, len) = (world.to(1).tag(seed as u32), case.len);
    let (vec, buf) = (|| pattern(seed, len), || pattern_buf(world, seed, len));
    // The bytes lie at an odd offset in their block.
    let padded = || {
        let mut padded = world.alloc(3 + len).unwrap();
        padded[3..].copy_from_slice(&vec());
        padded
    };
    world.from(1).recv_into::<u8>(&mut []).unwrap();
    match case.sending {
        Sending::Slice => to.send(&vec()).unwrap(),
        Sending::Timed => to.timeout(AMPLE).send(&buf()).unwrap(),
        Sending::Try => {
            let bytes = vec();
            while !to.try_send(&bytes).unwrap() {
                thread::yield_now();
            }
        }
        Sending::Vec => send_owned(to.start_send(vec()), seed, len),
        Sending::Buf => send_owned(to.start_send(buf()), seed, len),
        Sending::Piece => send_owned(to.start_send(padded().split_off(3)), seed, len),
        Sending::Frozen => send_owned(to.start_send(padded().freeze().slice(3..)), seed, len),
        Sending::Give => to.give(buf()).unwrap(),
        Sending::Synchronous => send_owned(to.synchronous().start_send(buf()), seed, len),
    }
}

fn receive(world: &Group, case: Case, seed: usize) {
    let (from, len) = (world.from(0).tag(seed as u32), case.len);
    let invite = || world.to(0).send::<u8>(&[]).unwrap();
    let (bytes, status) = if case.is_unexpected {
        invite();
        assert_eq!(from.probe().unwrap().len, len);
        receive_by(case.receiving, world, from, len, || ())
    } else {
        receive_by(case.receiving, world, from, len, invite)
    };
    assert_eq!((status.source, status.tag, status.len), (0, seed as u32, len), "{case:?}");
    let (message, spare) = (*bytes).as_ref().split_at(len);
    assert!(is_pattern(message, seed, len), "corrupt: {case:?}");
    let allocates = matches!(case.receiving, Receiving::NewVec | Receiving::Take);
    assert_eq!(spare, if allocates { &[][..] } else { &SPARE }, "{case:?}");
}

/// Calls `ready` as late as the way allows.
fn receive_by(
    way: Receiving,
    world: &Group,
    from: Receiver<'_>,
    len: usize,
    ready: impl FnOnce(),
) -> (Box<dyn AsRef<[u8]>>, Status) {
    fn finish<B: BufferMut + AsRef<[u8]>>(
        request: Request<(B, Status)>,
        ready: impl FnOnce(),
    ) -> (Box<dyn AsRef<[u8]>>, Status) {
        ready();
        let (buffer, status) = request.wait().unwrap();
        (Box::new(buffer), status)
    }

    let room = len + SPARE.len();
    match way {
        Receiving::Vec => return finish(from.start_recv_into(vec![SPARE[0]; room]), ready),
        Receiving::NewVec => return finish(from.start_recv_vec(), ready),
        Receiving::Take => return finish(from.start_take(), ready),
        Receiving::Buf => {
            let mut buf = world.alloc_unzeroed(room).unwrap();
            buf.fill(SPARE[0]);
            return finish(from.start_recv_into(buf), ready);
        }
        Receiving::Slice | Receiving::Try | Receiving::Claim => {}
    }
    let mut bytes = vec![SPARE[0]; room];
    ready();
    let status = match way {
        Receiving::Try => until(|| from.try_recv_into(&mut bytes).unwrap()),
        Receiving::Claim => from.claim().unwrap().recv_into(&mut bytes).unwrap(),
        _ => from.recv_into(&mut bytes).unwrap(),
    };
    (Box::new(bytes), status)
}
