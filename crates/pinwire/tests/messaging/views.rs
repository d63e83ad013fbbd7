//! Strided views, and the halos of a grid.

use ndarray::{Array, Array2, Array3, ArrayD, Axis, Slice, arr0};
use pinwire::{ErrorKind, Grid};
use pinwire_sim::Chooser;

use crate::harness::*;

#[apply(on_every_transport!)]
fn a_view_of_any_strides_is_its_elements_in_row_major_order(job: Job) {
    job.together(2, |world| {
        let other = 1 - world.rank();
        for seed in 0..if job.is_slow() { 10 } else { 100 } {
            eprintln!("seed {seed}");
            let dice = Chooser::seeded(seed);
            let shape: Vec<_> =
                (0..dice.below(5)).map(|_| dice.pick(&[0, 1, 1, 2, 5, 5, 17])).collect();
            let steps: Vec<_> = shape.iter().map(|_| dice.pick(&[1, 1, 2, -1])).collect();
            let pick = |it: ndarray::AxisDescription| Slice::new(0, None, steps[it.axis.index()]);
            let whole = Array::from_iter(1..=shape.iter().product::<usize>());
            let (whole, mut target) =
                (whole.into_shape_with_order(&*shape).unwrap(), ArrayD::<usize>::zeros(&*shape));
            let view = whole.slice_each_axis(pick).reversed_axes();

            let as_vec = world.from(other).start_recv_vec::<usize>();
            world.to(other).send_view(&view).unwrap();
            assert!(view.iter().eq(&as_vec.wait().unwrap().0));
            let into = target.slice_each_axis_mut(pick).reversed_axes();
            let scoped = world.scope(|scope| {
                scope.to(other).start_send_view(&view);
                match seed % 2 {
                    0 => scope.from(other).start_recv_view(into).wait(),
                    _ => world.from(other).recv_view(into),
                }
            });
            assert_eq!(scoped.unwrap().len, view.len());
            assert_eq!(target.slice_each_axis(pick).reversed_axes(), view);
            assert_eq!(target.sum(), view.sum(), "it wrote outside the view");
        }
    });
}

#[apply(on_every_transport!)]
fn a_view_is_checked_and_filled_as_a_slice_is(job: Job) {
    job.together(1, |world| {
        let mut plane = Array2::<u8>::zeros((3, 2));
        world.to(0).send(&[1u8, 2, 3, 4]).unwrap();
        fails(
            world.from(0).recv_view(plane.column_mut(0)),
            ErrorKind::ShortBuffer,
            &["room for 3"],
        );
        fails(world.from(0).recv_view(&mut arr0(0u32)), ErrorKind::WrongType, &[]);
        assert_eq!(world.from(0).recv_view(plane.view_mut().reversed_axes()).unwrap().len, 4);
        assert_eq!(plane, ndarray::array![[1, 4], [2, 0], [3, 0]]);
    });
}

#[test]
fn every_cell_of_a_halo_gets_its_neighbours_value_whether_or_not_the_grid_wraps() {
    const SHAPE: [usize; 3] = [17, 9, 5];
    const WIDTH: usize = 2;
    let rank = |world: pinwire::Group| {
        for wraps in (0..8).map(|bits| [1, 2, 4].map(|bit| bits & bit != 0)) {
            let grid = Grid::balanced(&world).wrapping(wraps);
            let share = grid.share(SHAPE);
            // A cell has its index in the whole array, and is zero outside that.
            let value = |(i, j, k): (usize, usize, usize)| {
                let at = |axis: usize, local: usize| {
                    let at =
                        (share[axis].start + local + SHAPE[axis] - WIDTH).checked_sub(SHAPE[axis]);
                    let wrapped = (share[axis].start + local + SHAPE[axis] - WIDTH) % SHAPE[axis];
                    if wraps[axis] { Some(wrapped) } else { at.filter(|&at| at < SHAPE[axis]) }
                };
                Some(1 + at(0, i)? * 10_000 + at(1, j)? * 100 + at(2, k)?)
            };
            let shape = share.clone().map(|cells| cells.len() + 2 * WIDTH);
            let expected = Array3::from_shape_fn(shape, |index| value(index).unwrap_or(0));
            let (mut block, inside) = (Array3::zeros(shape), |_| Slice::new(2, Some(-2), 1));
            block.slice_each_axis_mut(inside).assign(&expected.slice_each_axis(inside));
            let (own, halos) = grid.split_halo(&mut block, WIDTH).unwrap();
            let exchanged = world.scope(|scope| {
                for (it, halo) in halos {
                    scope.from(it.rank).tag(it.opposite).start_recv_view(halo);
                    scope
                        .to(it.rank)
                        .tag(it.direction)
                        .start_send_view(it.side_of(own.view(), WIDTH));
                }
                Ok(())
            });
            exchanged.unwrap();
            assert_eq!(block, expected);
            let thin = block.slice_axis_mut(Axis(0), Slice::from(..5));
            fails(
                grid.wrapping([true; 3]).split_halo(thin, WIDTH),
                ErrorKind::BadArgument,
                &["axis 0"],
            );
        }
    };
    pinwire_sim::deadline(AMPLE, move || {
        for ranks in [1, 2, 3, 8, 12] {
            pinwire::local(ranks, rank).unwrap();
        }
    });
}
