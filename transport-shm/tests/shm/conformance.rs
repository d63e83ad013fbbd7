//! The suite that every transport passes.

use std::time::Duration;

use pinwire_engine::transport::PeerId;
use pinwire_sim::conformance::{Network, is_readable};
use pinwire_transport_shm::Shm;

use crate::rank::links;

struct OneHost;

impl Network for OneHost {
    type Transport = Shm;

    fn star(&self, nodes: usize) -> Vec<Shm> {
        let mut star: Vec<_> = (0..nodes).map(|_| Shm::new().unwrap()).collect();
        for spoke in 1..nodes {
            let (near, far) = links(&star[0].handshaker(), &star[spoke].handshaker());
            star[0].attach(PeerId(spoke as u32), near);
            star[spoke].attach(PeerId(0), far);
        }
        star
    }

    fn sleep(&self, shm: &Shm, limit: Duration) -> bool {
        is_readable(shm.descriptor(), limit)
    }

    fn reads(&self) -> bool {
        true
    }

    fn gives(&self) -> bool {
        true
    }
}

pinwire_sim::conformance!(OneHost);
