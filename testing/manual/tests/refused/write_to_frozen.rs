fn main() -> pinwire::Result<()> {
    let world = pinwire::init()?;
    let frozen = world.alloc::<f64>(8)?.freeze();
    //~ E0594
    frozen[0] = 1.0;
    Ok(())
}
