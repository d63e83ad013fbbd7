#[derive(Clone, Copy, pinwire::Plain)]
struct Reordered(u32, u32);

#[derive(Clone, Copy, pinwire::Plain)]
#[repr(u8)]
enum Colour {
    Red,
}

#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
union Either {
    small: u8,
    large: u64,
}

fn main() {}
