fn main() -> pinwire::Result<()> {
    let world = pinwire::init()?;
    let (mut edge, mut halo) = (vec![0.0; 8], vec![0.0; 8]);
    world.scope(|scope| {
        let sending = scope.to(0).start_send(&edge);
        std::mem::forget(sending);
        //~ E0502
        edge[0] = 1.0;

        drop(scope.from(0).start_recv_into(&mut halo));
        //~ E0502
        assert_eq!(halo[0], 1.0);
        //~ E0499
        scope.from(0).start_recv_into(&mut halo);
        Ok(())
    })
}
