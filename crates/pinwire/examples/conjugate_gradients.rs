//! Conjugate gradients for a 27-point stencil on a cube: `pinwire run -n 8 -- conjugate_gradients`.
//! It needs the feature `ndarray`.
//!
//! Each rank has one block of the cube, with a border one cell wide. Towards a neighbour the border is a
//! halo, which travels while the inside of the block is computed. Elsewhere it stays zero.

use ndarray::{Array3, ArrayView2, ArrayView3, ArrayViewMut3, Axis, Slice};
use pinwire::{Grid, Group, Neighbour, Result, Sum};

fn main() -> Result<()> {
    let world = pinwire::init()?;
    let (_, residuals) = solve(&world, 64, 1e-8)?;
    if world.rank() == 0 {
        println!(
            "{} steps leave a residual of {:.3e}",
            residuals.len(),
            residuals[residuals.len() - 1]
        );
    }
    world.close()
}

/// Solves `A x = 1` on a cube whose side is at least the number of ranks along it. Returns this rank's
/// block of `x`, and the norm of the residual after each step, as a share of the first.
pub(crate) fn solve(world: &Group, side: usize, tolerance: f64) -> Result<(Array3<f64>, Vec<f64>)> {
    let grid = Grid::balanced(world);
    let mut x = Array3::zeros(grid.share([side; 3]).map(|cells| cells.len() + 2));
    let (mut r, mut q, inside) = (x.clone(), x.clone(), |_| Slice::new(1, Some(-1), 1));
    r.slice_each_axis_mut(inside).fill(1.0);
    let (mut p, first) = (r.clone(), dot(world, &r, &r)?);
    let (mut square, mut residuals) = (first, Vec::new());
    while residuals.last().is_none_or(|&residual| residual > tolerance) {
        multiply(world, &grid, &mut p, &mut q)?;
        let step = square / dot(world, &p, &q)?;
        x.scaled_add(step, &p);
        r.scaled_add(-step, &q);
        let previous = std::mem::replace(&mut square, dot(world, &r, &r)?);
        let keep = square / previous;
        p.zip_mut_with(&r, move |p, r| *p = r + keep * *p);
        residuals.push((square / first).sqrt());
    }
    Ok((x.slice_each_axis(inside).to_owned(), residuals))
}

/// Sets `q` to `A p`, and fills the halo of `p` on the way.
fn multiply(world: &Group, grid: &Grid<3>, p: &mut Array3<f64>, q: &mut Array3<f64>) -> Result<()> {
    let (own, halos) = grid.split_halo(&mut *p, 1)?;
    world.scope(|scope| {
        for (neighbour, halo) in halos {
            let edge = neighbour.side_of(own.view(), 1);
            scope.from(neighbour.rank).tag(neighbour.opposite).start_recv_view(halo);
            scope.to(neighbour.rank).tag(neighbour.direction).start_send_view(edge);
        }
        stencil(own.view(), grid.split_halo(&mut *q, 1)?.0);
        Ok(())
    })?;
    // The cells under each face of the halo are left.
    for face in grid.neighbours().filter(Neighbour::is_face) {
        stencil(face.side_of(p.view(), 3), face.side_of(q.view_mut(), 3));
    }
    Ok(())
}

/// Sets all but the border of `q` to 26 times the cell of `p`, less the 26 cells around it.
fn stencil(p: ArrayView3<'_, f64>, mut q: ArrayViewMut3<'_, f64>) {
    let (planes, rows, len) = p.dim();
    for i in 1..planes - 1 {
        let [a, b, c] = [i - 1, i, i + 1].map(|i| p.index_axis(Axis(0), i));
        let three = |j| [row(a, j), row(b, j), row(c, j)];
        let mut plane = q.index_axis_mut(Axis(0), i);
        for j in 1..rows - 1 {
            let around = [three(j - 1), three(j), three(j + 1)];
            let out = &mut plane.row_mut(j).into_slice().expect("rows are whole")[..len];
            for k in 2..len {
                let sums = around.as_flattened().iter().map(|row| row[k - 2] + row[k - 1] + row[k]);
                out[k - 1] = 27.0 * around[1][1][k - 1] - sums.sum::<f64>();
            }
        }
    }
}

#[inline]
fn row(plane: ArrayView2<'_, f64>, j: usize) -> &[f64] {
    plane.index_axis_move(Axis(0), j).to_slice().expect("rows are whole")
}

/// One of the two has a border of zeroes.
fn dot(world: &Group, a: &Array3<f64>, b: &Array3<f64>) -> Result<f64> {
    world.all_reduce_one(ndarray::Zip::from(a).and(b).fold(0.0, |sum, a, b| sum + a * b), Sum)
}

#[test]
fn the_solution_satisfies_every_equation() {
    const SIDE: usize = 9;
    pinwire_sim::deadline(std::time::Duration::from_secs(240), || {
        let block = |world| (Grid::balanced(&world).share([SIDE; 3]), solve(&world, SIDE, 1e-10));
        let mut x = Array3::zeros([SIDE + 2; 3]);
        for (share, solved) in pinwire::local(12, block).unwrap() {
            let share = share.map(|cells| Slice::from(cells.start + 1..cells.end + 1));
            x.slice_each_axis_mut(|it| share[it.axis.index()]).assign(&solved.unwrap().0);
        }
        for cells in x.windows([3; 3]) {
            assert!((27.0 * cells[[1; 3]] - cells.sum() - 1.0).abs() < 1e-8, "{cells}");
        }
    });
}
