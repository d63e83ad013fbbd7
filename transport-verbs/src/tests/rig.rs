//! Connects transports on any device.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use pinwire_engine::transport::PeerId;
use pinwire_sim::conformance::{Network, TIME_LIMIT, is_readable};

use crate::device::Device;
use crate::{Error, ErrorKind, Rdma, RdmaLink};

pub(super) const PATIENCE: Duration = Duration::from_secs(60);

/// A network of whatever transports a function opens.
pub(super) struct Rig<F>(pub(super) F);

/// One end of a handshake.
pub(super) type End<D> = (Result<RdmaLink<D>, Error>, UnixStream);

/// Runs a test under the suite's deadline.
pub(super) fn timed(test: impl FnOnce() + Send + 'static) {
    pinwire_sim::deadline(TIME_LIMIT, test);
}

#[track_caller]
pub(super) fn assert_mentions(text: &impl ToString, parts: &[&str]) {
    let text = text.to_string();
    parts.iter().for_each(|part| assert!(text.contains(part), "`{part}` is not in: {text}"));
}

pub(super) fn handshake<D: Device>(dialler: &Rdma<D>, listener: &Rdma<D>) -> [End<D>; 2] {
    let (near, far) = UnixStream::pair().unwrap();
    let ends = [(dialler, near, true), (listener, far, false)];
    let threads = ends.map(|(transport, mut socket, is_dialler)| {
        let handshaker = transport.handshaker();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        thread::spawn(move || (handshaker.handshake(&mut socket, is_dialler), socket))
    });
    threads.map(|thread| thread.join().unwrap())
}

pub(super) fn attach<D: Device>(transport: &mut Rdma<D>, peer: PeerId, (link, socket): End<D>) {
    transport.attach(peer, link.unwrap(), OwnedFd::from(socket));
}

impl<D: Device, F: Fn() -> Rdma<D>> Network for Rig<F> {
    type Transport = Rdma<D>;

    fn star(&self, nodes: usize) -> Vec<Rdma<D>> {
        let mut all: Vec<_> = (0..nodes).map(|_| self.0()).collect();
        for index in 1..nodes {
            let [near, far] = handshake(&all[0], &all[index]);
            attach(&mut all[0], PeerId(index as u32), near);
            attach(&mut all[index], PeerId(0), far);
        }
        all
    }

    fn sleep(&self, transport: &Rdma<D>, limit: Duration) -> bool {
        is_readable(transport.descriptor(), limit)
    }

    fn reads(&self) -> bool {
        true
    }
}

/// Asserts that both ends refused the path and left the socket in step, and returns their errors.
#[track_caller]
pub(super) fn both_refuse<D: Device>(ends: [End<D>; 2]) -> [Error; 2] {
    let [(near, mut near_socket), (far, mut far_socket)] = ends;
    let errors = [near.unwrap_err(), far.unwrap_err()];
    errors.iter().for_each(|error| assert_eq!(error.kind(), ErrorKind::Path, "{error}"));
    let mut heard = [0; 2];
    near_socket.write_all(b"a").unwrap();
    far_socket.write_all(b"b").unwrap();
    far_socket.read_exact(&mut heard[..1]).unwrap();
    near_socket.read_exact(&mut heard[1..]).unwrap();
    assert_eq!(&heard, b"ab", "the socket is out of step");
    errors
}
