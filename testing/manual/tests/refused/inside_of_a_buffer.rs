fn open(buffer: impl pinwire::BufferMut) {
    //~ E0624
    buffer.into_span();
}

fn main() {
    open(vec![0u8]);
}
