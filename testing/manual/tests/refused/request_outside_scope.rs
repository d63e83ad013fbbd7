fn main() -> pinwire::Result<()> {
    let (world, edge, mut escaped) = (pinwire::init()?, [0.0; 8], None);
    world.scope(|scope| {
        //~ E0521
        escaped = Some(scope.to(0).start_send(&edge));
        Ok(())
    })?;
    escaped.unwrap().wait()
}
