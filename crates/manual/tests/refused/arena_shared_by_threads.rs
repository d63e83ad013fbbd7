fn share(_: &impl Sync) {}

fn main() {
    share(&pinwire::Arena::<u64>::new());
}
