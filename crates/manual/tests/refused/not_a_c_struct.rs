#[derive(Clone, Copy, pinwire::Plain)]
//~ the compiler may reorder its fields; add `#[repr(C)]`
struct Reordered(u32, u32);

#[derive(Clone, Copy, pinwire::Plain)]
#[repr(u8)]
//~ not all bytes are a valid enum
enum Colour {
    Red,
}

#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
//~ a union may hold uninitialised bytes
union Either {
    small: u8,
    large: u64,
}

fn main() {}
