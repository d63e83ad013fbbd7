fn main() -> pinwire::Result<()> {
    let world = pinwire::init()?;
    let buf = world.alloc::<f64>(8)?;
    world.to(0).give(buf)?;
    //~ E0382
    assert_eq!(buf[0], 0.0);
    Ok(())
}
