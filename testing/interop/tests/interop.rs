//! Talks to `src/main.rs`, a program that shares no type with this one.

#![forbid(unsafe_code)]

use std::process::Command;
use std::time::Duration;

use pinwire::{Builder, Group, Plain, Transport};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Plain)]
#[repr(C)]
struct Particle {
    position: [f64; 3],
    id: u64,
}

#[derive(Clone, Copy, Plain)]
#[repr(C)]
struct Cell {
    row: u32,
    column: u32,
}

/// Its fields and variants are in another order there, and each side has a field of its own.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    #[serde(skip)]
    scratch: u8,
    #[serde(default)]
    unknown_there: bool,
    shape: Shape,
    steps: Vec<Step>,
    amounts: Vec<Amount>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Amount {
    Exact(i64),
    Named(String),
    Range { low: i64, high: i64 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Step {
    Move { to: String, speed: f32 },
    Stop,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "size")]
enum Shape {
    Ball(u8),
    Box(u8, u8),
}

fn converse(world: &Group) -> pinwire::Result<()> {
    let (to, from) = (world.to(1), world.from(1));

    to.send(&[Particle { position: [1.0, 2.0, 3.0], id: 4 }])?;
    assert_eq!(from.recv_vec::<Particle>()?.0, [Particle { position: [1.0, 2.0, 7.0], id: 4 }]);

    to.send(&[Cell { row: 1, column: 2 }])?;
    let refusal = from.recv_value::<Option<String>>()?.0.expect("the fields are swapped");
    let expected = "it holds 1 × interop::Cell, but the receive asks for pinwire_interop::Cell, \
                    which has other fields here";
    assert!(refusal.contains(expected), "{refusal}");

    let order = Order {
        id: 9,
        note: None,
        scratch: 1,
        unknown_there: true,
        shape: Shape::Box(2, 3),
        steps: vec![Step::Move { to: "dock".into(), speed: 0.5 }, Step::Stop],
        amounts: vec![
            Amount::Exact(-1),
            Amount::Named("all".into()),
            Amount::Range { low: 1, high: 2 },
        ],
    };
    to.send_value(&order)?;
    let as_seen_there = "Order { amounts: [Exact(-1), Named(\"all\"), Range { high: 2, low: 1 }], \
                         steps: [Move { speed: 0.5, to: \"dock\" }, Stop], shape: Box(2, 3), \
                         note: None, _cache: 0, only_here: 0, id: 9 }";
    assert_eq!(from.recv_value::<String>()?.0, as_seen_there);
    assert_eq!(from.recv_value::<Order>()?.0, Order { scratch: 0, unknown_there: false, ..order });
    Ok(())
}

fn run(transport: Transport) {
    pinwire_sim::deadline(Duration::from_secs(240), move || {
        let coordinator = format!("@pinwire-test-{:x}", fastrand::u64(..));
        let secret = format!("{:032x}", fastrand::u128(..));
        let mut other = Command::new(env!("CARGO_BIN_EXE_pinwire-interop"));
        other.env("PINWIRE_RANK", "1").env("PINWIRE_SIZE", "2").env("PINWIRE_SECRET", &secret);
        other.env("PINWIRE_COORDINATOR", &coordinator);
        let mut other = other.env("PINWIRE_TRANSPORT", transport.to_string()).spawn().unwrap();
        let builder = Builder::new().rank(0).size(2).coordinator(coordinator).secret(secret);
        let world = builder.transport(transport).init().unwrap();
        assert_eq!(world.transport_to(1).unwrap(), transport);
        converse(&world).unwrap();
        assert!(other.wait().unwrap().success());
    });
}

mod two_binaries_exchange_plain_structs_and_serde_values {
    use super::{Transport, run};

    #[test]
    fn shm() {
        run(Transport::Shm);
    }

    #[test]
    fn tcp() {
        run(Transport::Tcp);
    }

    #[cfg(feature = "verbs")]
    #[test]
    #[ignore = "needs an RDMA device"]
    fn verbs() {
        run(Transport::Verbs);
    }
}
