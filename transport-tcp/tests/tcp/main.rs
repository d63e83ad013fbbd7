//! The TCP transport, over loopback.

mod sockets;

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use pinwire_engine::transport::PeerId;
use pinwire_sim::conformance::{Network, is_readable};
use pinwire_transport_tcp::Tcp;

fn socket_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (near, listener.accept().unwrap().0)
}

struct Loopback;

impl Network for Loopback {
    type Transport = Tcp;

    fn star(&self, nodes: usize) -> Vec<Tcp> {
        let mut star: Vec<_> = (0..nodes).map(|_| Tcp::new().unwrap()).collect();
        for spoke in 1..nodes {
            let (near, far) = socket_pair();
            star[0].attach(PeerId(spoke as u32), near).unwrap();
            star[spoke].attach(PeerId(0), far).unwrap();
        }
        star
    }

    fn sleep(&self, tcp: &Tcp, limit: Duration) -> bool {
        is_readable(tcp.descriptor(), limit)
    }
}

pinwire_sim::conformance!(Loopback);
