fn open(buffer: impl pinwire::BufferMut) {
    buffer.into_span();
}

fn main() {
    open(vec![0u8]);
}
