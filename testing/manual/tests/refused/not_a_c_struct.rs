#[derive(Clone, Copy, pinwire::Plain)]
//~ `Reordered` cannot be Plain: the compiler may reorder its fields; add `#[repr(C)]`
struct Reordered(u32, u32);

#[derive(Clone, Copy, pinwire::Plain)]
#[repr(u8)]
//~ `Colour` cannot be Plain: not all bytes are a valid enum; send an integer, or use `send_value`
enum Colour {
    Red,
}

#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
//~ `Either` cannot be Plain: a union may hold uninitialised bytes; use a struct
union Either {
    small: u8,
    large: u64,
}

fn main() {}
