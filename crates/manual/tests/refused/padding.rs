#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
struct Gap {
    flag: u8,
    value: u64,
}

#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
struct Tail(u64, u8);

#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C, align(64))]
struct Aligned(u64);

fn main() {}
