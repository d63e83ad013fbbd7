//! Solves Laplace's equation on a plate whose top edge is hot: `pinwire run -n 4 -- jacobi`.
//!
//! The ranks form a grid, and each owns one tile of the plate. A tile has a halo, one cell wide, that
//! holds its neighbours' edges or the plate's boundary.

use pinwire::{Grid, Group, Max, Result};

fn main() -> Result<()> {
    let world = pinwire::init()?;
    let side = 96;
    if let Some((plate, sweeps)) = solve(&world, side, 1e-5)? {
        println!("after {sweeps} sweeps the centre is at {:.6}", plate[side / 2 * (side + 1)]);
    }
    world.close()
}

/// Returns the plate, row by row, and the number of sweeps at rank 0.
pub(crate) fn solve(
    world: &Group,
    side: usize,
    tolerance: f64,
) -> Result<Option<(Vec<f64>, usize)>> {
    let grid = Grid::balanced(world);
    let (mut tile, mut sweeps) = (Tile::new(&grid, side), 0);
    loop {
        tile.exchange_halo(world, &grid)?;
        sweeps += 1;
        if world.all_reduce_one(tile.sweep(), Max)? < tolerance {
            break;
        }
    }
    let own: Vec<_> = tile.interior().map(|cell| tile.cells[cell]).collect();
    let mut plate = vec![0.0; side * side];
    for (rank, cells) in world.gather_varying(0, &own)?.into_iter().enumerate() {
        let [rows, columns] = grid.as_seen_by(rank).expect("a rank").share([side; 2]);
        let places = rows.flat_map(|row| columns.clone().map(move |column| row * side + column));
        places.zip(cells).for_each(|(place, cell)| plate[place] = cell);
    }
    Ok((world.rank() == 0).then_some((plate, sweeps)))
}

struct Tile {
    /// Both count the halo.
    width: usize,
    height: usize,
    cells: Vec<f64>,
    next: Vec<f64>,
}

impl Tile {
    fn new(grid: &Grid<2>, side: usize) -> Self {
        let [height, width] = grid.share([side; 2]).map(|cells| cells.len() + 2);
        let mut cells = vec![0.0; width * height];
        if grid.coordinates()[0] == 0 {
            cells[..width].fill(1.0);
        }
        Self { width, height, next: cells.clone(), cells }
    }

    fn exchange_halo(&mut self, world: &Group, grid: &Grid<2>) -> Result<()> {
        let Self { width, height, .. } = *self;
        let [above, below, left, right] =
            [[-1, 0], [1, 0], [0, -1], [0, 1]].map(|offset| grid.neighbour(offset));
        let (last_row, last_column) = ((height - 1) * width, width - 1);

        let (halo, rest) = self.cells.split_at_mut(width);
        world.exchange(below, above).send_recv(&rest[last_row - 2 * width..][..width], halo)?;
        let (rest, halo) = self.cells.split_at_mut(last_row);
        world.exchange(above, below).send_recv(&rest[width..][..width], halo)?;

        for (to, from, edge, halo) in
            [(right, left, last_column - 1, 0), (left, right, 1, last_column)]
        {
            if to.or(from).is_none() {
                continue;
            }
            let edge: Vec<_> = self.cells[edge..].iter().step_by(width).copied().collect();
            let mut arrived = vec![0.0; height];
            if world.exchange(to, from).send_recv(&edge, &mut arrived)?.is_some() {
                let halo = self.cells[halo..].iter_mut().step_by(width);
                halo.zip(arrived).for_each(|(cell, value)| *cell = value);
            }
        }
        Ok(())
    }

    /// Returns the greatest change.
    fn sweep(&mut self) -> f64 {
        let (width, mut change) = (self.width, 0.0);
        for row in 1..self.height - 1 {
            let [above, here, below] =
                [row - 1, row, row + 1].map(|row| &self.cells[row * width..][..width]);
            let stencils = here.windows(3).zip(above[1..].iter().zip(&below[1..]));
            let next = &mut self.next[row * width + 1..];
            for (next, (here, (above, below))) in next.iter_mut().zip(stencils) {
                *next = (above + below + here[0] + here[2]) / 4.0;
                let moved = (*next - here[1]).abs();
                change = if moved > change { moved } else { change };
            }
        }
        std::mem::swap(&mut self.cells, &mut self.next);
        change
    }

    fn interior(&self) -> impl Iterator<Item = usize> + use<> {
        let width = self.width;
        (1..self.height - 1).flat_map(move |row| row * width + 1..(row + 1) * width - 1)
    }
}

#[test]
fn one_to_eight_ranks_find_the_same_plate() {
    pinwire_sim::deadline(std::time::Duration::from_secs(240), || {
        let on = |ranks| pinwire::local(ranks, |world| solve(&world, 11, 1e-4).unwrap()).unwrap();
        let alone = on(1).remove(0).unwrap();
        // Each of the four edges has an equal say in the centre.
        assert!((alone.0[5 * 11 + 5] - 0.25).abs() < 0.01);
        (2..=8).for_each(|ranks| assert_eq!(on(ranks)[0].as_ref(), Some(&alone), "{ranks} ranks"));
    });
}
