#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
struct Pair<A, B> {
    a: A,
    //~ `Pair` cannot be Plain: it has padding before field `b`; reorder the fields, or fill the gap with one
    b: B,
}

fn main() {
    // What every send does first.
    pinwire_memory::bytes_of(&[Pair { a: 1_u8, b: 2_u64 }]);
}
