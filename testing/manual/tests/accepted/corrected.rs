//! The refused programs, done right.

#![forbid(unsafe_code)]
#![deny(warnings)]

use pinwire::Tag;

const HEAT: Tag<f64> = Tag::new(1);

#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
struct Pair<A, B> {
    a: A,
    b: B,
}

fn main() -> pinwire::Result<()> {
    let world = pinwire::init()?;
    world.to(0).send(&[Pair { a: 1_i64, b: 2_u64 }])?;
    assert_eq!(world.from(0).recv_vec::<Pair<i64, u64>>()?.0[0].b, 2);
    
    let mut buf = world.to(0).tag(HEAT).start_send(world.alloc(8)?).wait()?;
    buf[0] = 1.0;
    world.to(0).tag(HEAT).give(buf)?;
    assert_eq!(world.from(0).tag(HEAT).recv_vec()?.0[0], 0.0);
    assert_eq!(world.from(0).tag(HEAT).take()?.0.freeze()[0], 1.0);
    Ok(())
}
