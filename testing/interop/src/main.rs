//! Rank 1 of `tests/interop.rs`. It has its own definition of every type, and answers each message.

#![forbid(unsafe_code)]

use pinwire::{Any, Plain};
use serde::{Deserialize, Serialize};

/// The test's `Particle`, by another name.
#[derive(Clone, Copy, Plain)]
#[repr(C)]
struct Body {
    position: [f64; 3],
    id: u64,
}

/// The test has these fields the other way round.
#[derive(Clone, Copy, Plain)]
#[repr(C)]
struct Cell {
    column: u32,
    row: u32,
}

#[derive(Debug, Serialize, Deserialize)]
struct Order {
    amounts: Vec<Amount>,
    steps: Vec<Step>,
    shape: Shape,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    #[serde(skip)]
    _cache: u64,
    #[serde(default)]
    only_here: u8,
    id: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Amount {
    Range { high: i64, low: i64 },
    Named(String),
    Exact(i64),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Step {
    Stop,
    Move { speed: f32, to: String },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", content = "size")]
enum Shape {
    Box(u8, u8),
    Ball(u8),
}

fn main() -> pinwire::Result<()> {
    let world = pinwire::init()?;
    let (to, from) = (world.to(0), world.from(0).tag(Any));

    let (mut bodies, _) = from.take::<Body>()?;
    bodies.iter_mut().for_each(|body| body.position[2] += body.id as f64);
    to.give(bodies)?;

    let refusal = from.recv_vec::<Cell>().err();
    from.claim()?.discard();
    to.send_value(&refusal.map(|error| error.to_string()))?;

    let (order, _) = from.recv_value::<Order>()?;
    to.send_value(&format!("{order:?}"))?;
    to.send_value(&order)?;
    world.close()
}
