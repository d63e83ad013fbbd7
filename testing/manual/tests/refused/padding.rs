#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
struct Gap {
    flag: u8,
    //~ `Gap` cannot be Plain: it has padding before field `value`; reorder the fields, or fill the gap with one
    value: u64,
}

#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
//~ `Tail` cannot be Plain: it has padding after its last field; reorder the fields, or fill the gap with one
struct Tail(u64, u8);

#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C, align(64))]
//~ `Aligned` cannot be Plain: it has padding after its last field; reorder the fields, or fill the gap with one
struct Aligned(u64);

fn main() {}
