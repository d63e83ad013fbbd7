fn main() -> pinwire::Result<()> {
    let world = pinwire::init()?;
    world.scope(|scope| {
        let mut short_lived = vec![0.0; 8];
        //~ E0597
        scope.from(0).start_recv_into(&mut short_lived);
        Ok(())
    })?;

    let edge = vec![0.0; 8];
    world.scope(|scope| {
        //~ E0597
        scope.to(0).start_send(&edge);
        //~ E0505
        drop(edge);
        Ok(())
    })
}
