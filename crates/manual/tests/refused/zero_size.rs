#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
struct Unit;

fn main() {}
