type Flag = bool;

#[derive(Clone, Copy, pinwire::Plain)]
#[repr(C)]
struct Switch {
    //~ a Plain type cannot hold `bool`, which is neither `Plain` nor `bytemuck::Pod`: cannot travel as its bytes
    on: Flag,
}

fn main() {}
