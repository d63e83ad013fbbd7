type Flag = bool;

#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
struct Switch {
    //~ cannot hold `bool`, which is neither `Plain` nor `bytemuck::Pod`
    on: Flag,
}

fn main() {}
