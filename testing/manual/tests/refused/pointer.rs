#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
struct Addresses {
    //~ a Plain type cannot hold a pointer or a reference: an address means nothing to another rank; use an index
    raw: *const u8,
    //~ a Plain type cannot hold a pointer or a reference: an address means nothing to another rank; use an index
    borrowed: &'static u8,
    //~ a Plain type cannot hold a pointer or a reference: an address means nothing to another rank; use an index
    call: fn(),
}

fn main() {}
