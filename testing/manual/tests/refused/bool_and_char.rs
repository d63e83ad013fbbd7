#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
struct Key {
    //~ a Plain type cannot hold a `char`: not all bytes are one; use `u32`
    letter: char,
    //~ a Plain type cannot hold a `bool`: not all bytes are one; use `u8`
    held: [bool; 4],
}

fn main() {}
