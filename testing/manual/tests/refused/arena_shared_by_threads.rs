fn share(_: &impl Sync) {}

fn main() {
    //~ E0277
    share(&pinwire::Arena::<u64>::new());
}
