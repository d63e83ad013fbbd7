//! Particles that fly through a periodic box, and migrate to the rank that owns their cell:
//! `pinwire run -n 8 -- particles`.
//!
//! A particle may cross several ranks' blocks in one step, so no rank knows who will send to it.

use std::collections::BTreeMap;

use glam::DVec3;
use pinwire::{Grid, Group, Plain, Result, Sum};

/// The box has this many cells along each axis, each one unit long.
const SIDE: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Plain)]
#[repr(C)]
struct Particle {
    id: u64,
    position: DVec3,
    velocity: DVec3,
}

impl Particle {
    fn new(id: u64) -> Self {
        let spread = |rate: f64| DVec3::new(1.0, 2f64.sqrt(), 3f64.sqrt()) * rate * id as f64;
        let (position, velocity) =
            (spread(0.37).fract() * SIDE as f64, spread(0.91).fract() * 8.0 - 4.0);
        Self { id, position, velocity }
    }

    fn fly(&mut self) {
        self.position = (self.position + self.velocity).rem_euclid(DVec3::splat(SIDE as f64));
    }

    fn owner(&self, grid: &Grid<3>) -> usize {
        // Rounding can leave a particle on the far wall.
        let cell = self.position.to_array().map(|coordinate| coordinate as usize % SIDE);
        grid.owner([SIDE; 3], cell).expect("the cell is in the box")
    }
}

fn main() -> Result<()> {
    let world = pinwire::init()?;
    let (particles, moves) = simulate(&world, 100_000, 50)?;
    let [count, moves] = world.all_reduce_one([particles.len(), moves], Sum)?;
    if world.rank() == 0 {
        println!("{count} particles changed ranks {moves} times");
    }
    world.close()
}

/// Returns the particles that end here, and how many times one has left.
fn simulate(world: &Group, count: u64, steps: usize) -> Result<(Vec<Particle>, usize)> {
    let (grid, me, mut moves) = (Grid::balanced(world), world.rank(), 0);
    let mut particles: Vec<_> =
        (0..count).map(Particle::new).filter(|it| it.owner(&grid) == me).collect();
    for _ in 0..steps {
        particles.iter_mut().for_each(Particle::fly);
        let mut leaving = BTreeMap::<_, Vec<_>>::new();
        for particle in particles.extract_if(.., |particle| particle.owner(&grid) != me) {
            leaving.entry(particle.owner(&grid)).or_default().push(particle);
            moves += 1;
        }
        particles
            .extend(world.exchange_sparse(leaving)?.into_iter().flat_map(|(_, arrived)| arrived));
    }
    Ok((particles, moves))
}

#[test]
fn every_particle_ends_once_where_it_would_alone_and_at_its_owner() {
    pinwire_sim::deadline(std::time::Duration::from_secs(240), || {
        let on = |ranks| {
            let rank = |world: Group| {
                let (particles, moves) = simulate(&world, 2000, 10).unwrap();
                assert!(
                    particles.iter().all(|it| it.owner(&Grid::balanced(&world)) == world.rank())
                );
                assert_eq!(moves > 0, ranks > 1);
                particles
            };
            let mut all = pinwire::local(ranks, rank).unwrap().concat();
            all.sort_by_key(|particle| particle.id);
            all
        };
        let alone = on(1);
        assert_eq!(alone.len(), 2000);
        for ranks in [2, 3, 5, 8, 36] {
            assert!(on(ranks) == alone, "{ranks} ranks");
        }
    });
}
