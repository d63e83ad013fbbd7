#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
struct Key {
    //~ cannot hold a `char`: not all bytes are one; use `u32`
    letter: char,
    //~ cannot hold a `bool`: not all bytes are one; use `u8`
    held: [bool; 4],
}

fn main() {}
