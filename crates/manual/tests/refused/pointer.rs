#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
struct Addresses {
    raw: *const u8,
    borrowed: &'static u8,
    call: fn(),
}

fn main() {}
