use pinwire::Tag;

const HEAT: Tag<f64> = Tag::new(1);

fn main() -> pinwire::Result<()> {
    let world = pinwire::init()?;
    //~ E0308
    world.from(0).tag(HEAT).recv_into(&mut [0_u32])?;
    Ok(())
}
