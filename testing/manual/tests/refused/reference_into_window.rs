use pinwire::Window;

fn by_index(window: &Window<u64>) -> &u64 {
    //~ E0608
    &window[0]
}

fn by_deref(window: &mut Window<u64>) -> &mut [u64] {
    //~ E0614
    &mut **window
}

fn by_conversion(window: &Window<u64>) -> &[u64] {
    //~ E0277
    AsRef::as_ref(window)
}

fn by_field(window: &Window<u64>) {
    //~ E0616
    let _ = &window.parts;
}

fn main() {}
