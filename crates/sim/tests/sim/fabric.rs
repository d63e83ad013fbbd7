//! The fabric keeps the promises of a transport.

use std::time::Duration;

use pinwire_engine::transport::PeerId;
use pinwire_sim::conformance::Network;
use pinwire_sim::{Chooser, Fabric, Port, Profile};

struct Simulated(Profile);

impl Network for Simulated {
    type Transport = Port;

    fn star(&self, nodes: usize) -> Vec<Port> {
        let (fabric, ports) = Fabric::new(nodes, self.0, Chooser::seeded(1));
        ports[1..].iter().for_each(|port| fabric.connect(PeerId(0), port.id()));
        ports
    }

    fn sleep(&self, port: &Port, _limit: Duration) -> bool {
        while !port.fabric().is_signalled(port.id()) && port.fabric().step().is_some() {}
        port.fabric().is_signalled(port.id())
    }

    fn reads(&self) -> bool {
        self.0.reads
    }

    fn gives(&self) -> bool {
        self.0.gives
    }

    fn advance(&self, port: &Port) {
        port.fabric().step();
    }
}

mod steady {
    use super::*;

    pinwire_sim::conformance!(Simulated(Profile::STEADY));
}

mod erratic {
    use super::*;

    pinwire_sim::conformance!(Simulated(Profile {
        slots: 3,
        max_delay: 20,
        reads: true,
        gives: true,
        coalesces: true,
        frames_fall_behind: true,
        is_erratic: true,
        ..Profile::STEADY
    }));
}
