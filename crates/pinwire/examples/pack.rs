//! Each rank packs its departing particles on many threads, and hands them to the next rank with no
//! further copy: `pinwire run -n 2 -- pack`.

use std::error::Error;
use std::io;

use pinwire::{Arena, Buf, Group, Plain, Tag, wait_all};

const CHUNK_COUNT: Tag<usize> = Tag::new(1);
const MIGRANTS: Tag<Particle> = Tag::new(2);
/// A task looks through this many particles by itself.
const GRAIN: usize = 1 << 15;

#[derive(Clone, Copy, Debug, PartialEq, Plain)]
#[repr(C)]
pub(crate) struct Particle {
    pub(crate) position: [f64; 3],
    pub(crate) id: u64,
}

impl Particle {
    pub(crate) fn is_leaving(&self) -> bool {
        self.position[0] > 0.5
    }
}

/// Appends the particles that leave, in their order. No task needs to know how many others find.
fn pack(particles: &[Particle], arena: &mut Arena<Particle>) -> io::Result<()> {
    if particles.len() <= GRAIN {
        let mut leaving = particles.iter().filter(|particle| particle.is_leaving());
        return leaving.try_for_each(|&particle| arena.push(particle).map(drop));
    }
    let (left, right) = particles.split_at(particles.len() / 2);
    let mut child = arena.fork();
    let (first, second) = rayon::join(|| pack(left, arena), || pack(right, &mut child));
    arena.join(child);
    first.and(second)
}

/// Sends the particles that leave to the next rank, and returns those of the previous one.
pub(crate) fn migrate(
    world: &Group,
    particles: &[Particle],
) -> Result<Vec<Buf<Particle>>, Box<dyn Error>> {
    let next = world.to((world.rank() + 1) % world.size());
    let previous = world.from((world.rank() + world.size() - 1) % world.size());
    let mut arena = Arena::new();
    pack(particles, &mut arena)?;

    let chunks = arena.into_chunks();
    next.tag(CHUNK_COUNT).send(&[chunks.len()])?;
    let sends: Vec<_> = chunks.map(|chunk| next.tag(MIGRANTS).start_give(chunk)).collect();
    let mut count = [0];
    previous.tag(CHUNK_COUNT).recv_into(&mut count)?;
    let arrivals = (0..count[0]).map(|_| previous.tag(MIGRANTS).take().map(|(chunk, _)| chunk));
    let arrivals = arrivals.collect::<Result<_, _>>()?;
    wait_all(sends)?;
    Ok(arrivals)
}

pub(crate) fn particles_of(rank: usize, count: u64) -> Vec<Particle> {
    let particle = |id| Particle { position: [(id as f64).sin(), 0.0, 0.0], id };
    (rank as u64 * count..).take(count as usize).map(particle).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let world = pinwire::init()?;
    let chunks = migrate(&world, &particles_of(world.rank(), 1 << 20))?;
    let arrived: usize = chunks.iter().map(|chunk| chunk.len()).sum();
    println!("rank {} got {arrived} particles in {} chunks", world.rank(), chunks.len());
    Ok(world.close()?)
}
