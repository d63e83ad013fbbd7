//! Each rank sends a position to the next: `pinwire run -n 4 -- ring`.

use pinwire::Tag;

const POSITION: Tag<f64> = Tag::new(1);

fn main() -> pinwire::Result<()> {
    let world = pinwire::init()?;
    let (me, size) = (world.rank(), world.size());
    let (next, previous) = ((me + 1) % size, (me + size - 1) % size);

    world.to(next).tag(POSITION).send(&[me as f64, 0.5])?;
    let (position, status) = world.from(previous).tag(POSITION).recv_vec()?;
    let transport = world.transport_to(previous)?;
    println!("rank {me} got {position:?} from rank {} over {transport}", status.source);

    world.barrier()?;
    world.close()
}
