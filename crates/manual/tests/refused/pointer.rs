#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
struct Addresses {
    //~ cannot hold a pointer or a reference
    raw: *const u8,
    //~ cannot hold a pointer or a reference
    borrowed: &'static u8,
    //~ cannot hold a pointer or a reference
    call: fn(),
}

fn main() {}
