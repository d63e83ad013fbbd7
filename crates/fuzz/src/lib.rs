//! Each function plays a peer that says `bytes`, and panics if that does any harm. Internal: the
//! targets in `fuzz/` and this crate's seeded tests call them.

#![forbid(unsafe_code)]

mod victim;

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use pinwire_bootstrap::{Environment, Lobby, Settings};
use pinwire_engine::transport::{StreamId, Transport, Urgency};
use pinwire_sim::{Chooser, Fabric, Profile};
use pinwire_transport_shm::Shm;
use pinwire_transport_tcp::Tcp;

use self::victim::{LIAR, VICTIM, Victim};

/// Sends an engine frames and stream bytes. Each is a length, a 32-byte header and that much payload.
pub fn frames(mut bytes: &[u8]) {
    let profile = Profile { slots: usize::MAX, ..Profile::STEADY };
    let (fabric, mut ports) = Fabric::new(2, profile, Chooser::seeded(0));
    fabric.connect(VICTIM, LIAR);
    let mut liar = victim::engine(ports.remove(1), LIAR);
    let mut victim = Victim::new(ports.remove(0));
    while fabric.step().is_some() {}
    liar.poll();
    while let Some(([len, header @ ..], rest)) = bytes.split_first_chunk::<33>() {
        let payload;
        (payload, bytes) = rest.split_at(rest.len().min(usize::from(*len)));
        let header = std::array::from_fn(|word| u64::from_ne_bytes(header.as_chunks().0[word]));
        if header[0] == 0 && !payload.is_empty() {
            liar.transport().stream(VICTIM, StreamId(header[1]), payload);
        } else {
            liar.transport().send(VICTIM, &header, payload, Urgency::Now);
        }
        while victim.poll() | fabric.step().is_some() {}
    }
    drop(liar);
    victim.outlive_the_liar(|| _ = fabric.step());
}

/// Writes to the socket of a TCP link that has an engine behind it.
pub fn tcp(bytes: &[u8]) {
    static LISTENER: LazyLock<TcpListener> =
        LazyLock::new(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a port"));
    let address = LISTENER.local_addr().expect("an address");
    let mut liar = TcpStream::connect(address).expect("a connection");
    let mut transport = Tcp::new().expect("a transport");
    transport.attach(LIAR, LISTENER.accept().expect("a connection").0).expect("a link");
    let victim = Victim::new(transport);
    say_and_hang_up(&mut liar, bytes);
    victim.outlive_the_liar(std::thread::yield_now);
}

/// Answers the shared-memory handshake, with no descriptor, so that it cannot succeed.
pub fn shm_handshake(bytes: &[u8]) {
    let (socket, mut liar) = UnixStream::pair().expect("a pair of sockets");
    liar.write_all(&bytes[..bytes.len().min(LONGEST)]).expect("room in the socket");
    liar.shutdown(Shutdown::Write).expect("an open socket");
    let shm = Shm::with_lending_limit(0).expect("shared memory");
    assert!(shm.handshaker().handshake(socket, bytes.len().is_multiple_of(2)).is_err());
}

/// Knocks at a listener's door, which is the same as a rank's or a coordinator's, without the secret.
pub fn door(bytes: &[u8]) {
    static WAS_LET_IN: AtomicBool = AtomicBool::new(false);
    static LOBBY: LazyLock<Lobby> = LazyLock::new(|| {
        let overrides = [("secret", "sesame".into())].into();
        let settings = Settings::read(&overrides, &Environment::current()).expect("settings");
        // Relaxed: a flag that orders nothing.
        let welcome = |_| WAS_LET_IN.store(true, Ordering::Relaxed);
        Lobby::open(&[(Ipv4Addr::LOCALHOST, 0).into()], &settings, welcome).expect("a lobby")
    });
    let mut liar = TcpStream::connect(LOBBY.address()).expect("the door still answers");
    let mut greeting = [0; 44];
    liar.read_exact(&mut greeting).expect("the door still greets");
    say_and_hang_up(&mut liar, bytes);
    let mut answer = Vec::new();
    // Bytes that the door left unread turn its close into a reset.
    liar.read_to_end(&mut answer).ok();
    assert!(answer.iter().all(|&byte| byte == 0), "a stranger was told something");
    assert!(!WAS_LET_IN.load(Ordering::Relaxed));
}

/// What any socket takes without a reader.
const LONGEST: usize = 8 << 10;

fn say_and_hang_up(socket: &mut TcpStream, bytes: &[u8]) {
    // The other end may have hung up first.
    socket.write_all(&bytes[..bytes.len().min(LONGEST)]).ok();
    socket.shutdown(Shutdown::Write).ok();
}
