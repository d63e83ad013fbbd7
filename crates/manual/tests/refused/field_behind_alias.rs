type Flag = bool;

#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
struct Switch {
    on: Flag,
}

fn main() {}
