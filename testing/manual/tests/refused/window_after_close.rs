fn main() -> pinwire::Result<()> {
    let window = pinwire::init()?.window::<u64>(1)?;
    window.close()?;
    //~ E0382
    window.put(0, 0, &[1])
}
