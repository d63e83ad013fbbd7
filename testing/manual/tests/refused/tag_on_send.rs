use pinwire::Tag;

const HEAT: Tag<f64> = Tag::new(1);

fn main() -> pinwire::Result<()> {
    let world = pinwire::init()?;
    //~ E0308
    world.to(0).tag(HEAT).send(&[1_u32])?;
    Ok(())
}
