fn main() -> pinwire::Result<()> {
    let world = pinwire::init()?;
    let mut outgoing = world.alloc::<f64>(8)?;
    let sending = world.to(0).start_send(outgoing);
    //~ E0382
    outgoing[0] = 1.0;

    let incoming = world.alloc::<f64>(8)?;
    let receiving = world.from(0).start_recv_into(incoming);
    //~ E0382
    assert_eq!(incoming[0], 1.0);

    pinwire::wait_all((sending, receiving))?;
    Ok(())
}
