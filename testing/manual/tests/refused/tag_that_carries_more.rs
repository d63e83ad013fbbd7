struct Mine;

//~ E0277
impl pinwire::Carries<Mine> for pinwire::Tag<f64> {}

fn main() {}
