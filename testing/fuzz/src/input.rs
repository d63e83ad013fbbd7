//! How a liar's bytes are cut up and said.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;

use pinwire_bootstrap::{Environment, Settings};
use pinwire_engine::transport::Header;

pub(crate) const SECRET: &str = "sesame";

/// Reads no variable, and admits no interface, so a liar cannot bring about an outside listener.
pub(crate) fn settings() -> Settings {
    let overrides = [("secret", SECRET.into()), ("interface", "none".into())].into();
    let environment: Environment = std::iter::empty::<(&str, &str)>().collect();
    Settings::read(&overrides, &environment).expect("settings")
}

/// The first byte, which chooses among a target's variants, and the rest.
pub(crate) fn choice(bytes: &[u8]) -> (u8, &[u8]) {
    bytes.split_first().map_or((0, bytes), |(&first, rest)| (first, rest))
}

/// Each record is a verb, a length, a 32-byte header and that much payload.
pub(crate) fn records(mut bytes: &[u8]) -> impl Iterator<Item = (u8, Header, &[u8])> {
    std::iter::from_fn(move || {
        let ([verb, len, header @ ..], rest) = bytes.split_first_chunk::<34>()?;
        let payload;
        (payload, bytes) = rest.split_at(rest.len().min(usize::from(*len)));
        let header = std::array::from_fn(|word| u64::from_le_bytes(header.as_chunks().0[word]));
        Some((*verb, header, payload))
    })
}

/// As much as any socket takes without a reader.
pub(crate) fn clipped(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len().min(8 << 10)]
}

pub(crate) fn say_and_hang_up(socket: &mut TcpStream, bytes: &[u8]) {
    // The other end may have hung up first.
    socket.write_all(clipped(bytes)).ok();
    socket.shutdown(Shutdown::Write).ok();
}

/// Gives `listen` a socket on which `bytes` have been said, and then no more.
pub(crate) fn heard<R>(bytes: &[u8], listen: impl FnOnce(UnixStream) -> R) -> R {
    let (socket, mut liar) = UnixStream::pair().expect("a pair of sockets");
    liar.write_all(clipped(bytes)).expect("room in the socket");
    liar.shutdown(Shutdown::Write).expect("an open socket");
    listen(socket)
}
