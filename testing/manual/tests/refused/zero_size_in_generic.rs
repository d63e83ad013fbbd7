#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
//~ `Marker` cannot be Plain: its size is zero
struct Marker<T>(std::marker::PhantomData<T>);

fn main() {
    // What every send does first.
    pinwire_memory::bytes_of(&[Marker::<u8>(std::marker::PhantomData)]);
}
