#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
//~ `Unit` cannot be Plain: its size is zero
struct Unit;

fn main() {}
