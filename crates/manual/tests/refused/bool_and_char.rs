#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
struct Key {
    letter: char,
    held: [bool; 4],
}

fn main() {}
