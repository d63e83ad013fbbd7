fn main() -> std::io::Result<()> {
    let arena = pinwire::Arena::<u64>::new();
    let element = arena.push(1)?;
    //~ E0505
    let _chunks = arena.into_chunks();
    *element = 2;
    Ok(())
}
