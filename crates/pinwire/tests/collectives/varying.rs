//! Sparse exchanges, varying lengths into existing storage, and grids.

use pinwire::{Builder, ErrorKind, Grid, Transport};

use crate::{fails, on, on_built};

fn part(from: usize, to: usize, unit: usize) -> Vec<usize> {
    vec![100 * from + to; (from + 2 * to) % 3 * unit]
}

fn storage_is_filled_in_rank_order(transport: Transport, sizes: &[usize]) {
    for (&size, unit) in sizes.iter().flat_map(|size| [(size, 1), (size, 5000)]) {
        on_built(Builder::new().transport(transport).receive_limit(64), size, move |world| {
            let (me, root) = (world.rank(), size / 2);
            let outgoing: Vec<_> = (0..size).map(|to| part(me, to, unit)).collect();
            let counts: Vec<_> = outgoing.iter().map(Vec::len).collect();
            let (own, outgoing) = (part(me, root, unit), outgoing.concat());
            let blank = || vec![7; 2 * size * unit + 1];
            let check = |storage: &[usize], lengths: &[usize], to| {
                let parts: Vec<_> = (0..size).map(|from| part(from, to, unit)).collect();
                assert!(parts.iter().map(Vec::len).eq(lengths.iter().copied()));
                let rest = storage.strip_prefix(&parts.concat()[..]).unwrap();
                assert!(rest.iter().all(|&cell| cell == 7) && storage.len() == blank().len());
            };

            // The two forms match each other.
            let mut storage = world.alloc_from(blank())?;
            let lengths = if me % 2 == 0 {
                world.all_to_all_varying_into(&outgoing, &counts, &mut storage)?
            } else {
                let address = storage.as_ptr();
                let lengths;
                (_, storage, lengths) = world
                    .start_all_to_all_varying_into(outgoing.clone(), &counts, storage)
                    .wait()?;
                assert_eq!(storage.as_ptr(), address);
                lengths
            };
            check(&storage, &lengths, me);

            let mut storage = blank();
            let lengths = world.all_gather_varying_into(&own, &mut storage)?;
            check(&storage, &lengths, root);
            let (_, storage, lengths) =
                world.start_all_gather_varying_into(own.clone(), blank()).wait()?;
            check(&storage, &lengths, root);

            let mut storage = if me == root { blank() } else { Vec::new() };
            let lengths = world.gather_varying_into(root, &own, &mut storage)?;
            let (_, again, same) =
                world.start_gather_varying_into(root, own, storage.clone()).wait()?;
            assert!(again == storage && same == lengths);
            if me == root {
                check(&storage, &lengths, root)
            } else {
                assert_eq!(lengths, [])
            }

            let (mut storage, counts) = (blank(), if me == root { &counts[..] } else { &[] });
            let len = world.scatter_varying_into(root, &outgoing, counts, &mut storage)?;
            assert_eq!(storage[..len], part(root, me, unit));
            let (_, again, same) =
                world.start_scatter_varying_into(root, outgoing, counts, blank()).wait()?;
            assert!(again == storage && same == len);
            Ok(())
        });
    }
}

#[test]
fn storage_is_filled_in_rank_order_on_shm_and_tcp() {
    storage_is_filled_in_rank_order(Transport::Shm, &[1, 2, 4, 7]);
    storage_is_filled_in_rank_order(Transport::Tcp, &[2, 5]);
}

#[test]
#[cfg(feature = "verbs")]
#[ignore = "needs an RDMA device"]
fn storage_is_filled_in_rank_order_on_verbs() {
    storage_is_filled_in_rank_order(Transport::Verbs, &[2, 4]);
}

#[test]
fn a_count_that_does_not_fit_is_an_error_on_every_rank_and_nothing_is_written() {
    for size in [2, 6] {
        on(size, move |world| {
            let (is_last, input, twos) =
                (world.rank() == size - 1, vec![1u32; 2 * size], vec![2; size]);
            let blank = vec![7; 2 * size - usize::from(is_last)];
            let mut storage = blank.clone();
            for result in [
                world.all_to_all_varying_into(&input, &twos, &mut storage).map(drop),
                world.all_gather_varying_into(&input[..2], &mut storage).map(drop),
                world.gather_varying_into(size - 1, &input[..2], &mut storage).map(drop),
                world
                    .scatter_varying_into(
                        0,
                        &input,
                        &twos,
                        &mut storage[..2 - usize::from(is_last)],
                    )
                    .map(drop),
            ] {
                let error = fails(result, ErrorKind::ShortBuffer, &["need 1 more"]);
                assert_eq!(error.rank(), Some(size - 1));
            }
            let started = world.start_all_to_all_varying_into(input.clone(), &twos, blank.clone());
            let back = fails(started.wait(), ErrorKind::ShortBuffer, &[]).take_buffer();
            assert_eq!(back, Some((input.clone(), blank.clone())));

            let kind = if is_last { ErrorKind::BadArgument } else { ErrorKind::Disagreement };
            for (counts, why) in
                [(vec![usize::MAX; size], "add up to"), (vec![1; size + 1], "one for each")]
            {
                let counts = if is_last { counts } else { vec![1; size] };
                fails(world.all_to_all_varying_into(&input, &counts, &mut storage), kind, &[why]);
            }
            let mixed = match is_last {
                true => world.all_gather_varying(&input).map(drop),
                false => world.all_gather_varying_into(&input[..1], &mut storage).map(drop),
            };
            fails(mixed, ErrorKind::Disagreement, &["all_gather_varying_into of u32"]);
            assert_eq!(storage, blank);
            world.barrier()
        });
    }
}

#[test]
fn a_sparse_exchange_matches_its_started_form_and_refuses_a_bad_rank_or_type_everywhere() {
    on(5, |world| {
        let (me, next, previous) = (world.rank(), (world.rank() + 1) % 5, (world.rank() + 4) % 5);
        let parts = vec![(next, vec![me; 100_000]), (next, vec![])];
        let arrived = match me % 2 {
            0 => world.exchange_sparse(parts)?,
            _ => world.start_exchange_sparse(parts).wait()?,
        };
        assert!(arrived == [(previous, vec![previous; 100_000]), (previous, vec![])]);

        let kind = if me == 2 { ErrorKind::BadRank } else { ErrorKind::Disagreement };
        fails(
            world.exchange_sparse([(if me == 2 { 5 } else { 0 }, vec![1u8])]),
            kind,
            &["names rank 5"],
        );
        let mixed = match me {
            2 => world.exchange_sparse::<f32>([]).map(drop),
            _ => world.exchange_sparse::<u32>([]).map(drop),
        };
        fails(mixed, ErrorKind::Disagreement, &["exchange_sparse of f32"]);
        world.barrier()
    });
}

/// A search that is quadratic in the parts would outlast the test's deadline.
#[test]
fn a_sparse_exchange_takes_a_part_for_each_particle() {
    const PARTS: u32 = 400_000;
    on(2, |world| {
        let other = 1 - world.rank();
        let parts = || (0..PARTS).map(|particle| (other, vec![particle]));
        assert!(world.exchange_sparse(parts())?.into_iter().eq(parts()));
        Ok(())
    });
}

#[test]
fn a_grid_numbers_its_ranks_in_row_major_order_and_shares_out_every_cell_once() {
    on(12, |world| {
        let (me, grid) = (world.rank(), Grid::<3>::balanced(&world));
        assert_eq!(
            (grid.dimensions(), grid.coordinates()),
            ([3, 2, 2], [me / 4, me / 2 % 2, me % 2])
        );
        assert_eq!((grid.rank_at(grid.coordinates()), grid.rank_at([0, 2, 0])), (Some(me), None));
        assert_eq!(grid.neighbour([-1, 0, 0]), me.checked_sub(4));
        assert_eq!(grid.neighbour([isize::MIN, 0, 0]), None);
        let ring = grid.wrapping([true, false, false]);
        assert_eq!(ring.neighbour([-4, 0, 0]), Some((me + 8) % 12));
        assert_eq!(
            (ring.neighbours().count(), grid.wrapping([true; 3]).neighbours().count()),
            (11, 26)
        );
        for there in ring.neighbours() {
            let back = ring
                .as_seen_by(there.rank)
                .unwrap()
                .neighbours()
                .find(|it| it.direction == there.opposite);
            assert_eq!(
                back.map(|it| (it.rank, it.offset)),
                Some((me, there.offset.map(|step| -step)))
            );
        }

        let shape = [7, 1, 4];
        for index in (0..28).map(|at| [at / 4, 0, at % 4]) {
            let is_ours =
                grid.share(shape).iter().zip(&index).all(|(cells, at)| cells.contains(at));
            assert_eq!(grid.owner(shape, index).unwrap() == me, is_ours);
        }
        assert_eq!((grid.owner(shape, [0, 1, 0]), grid.as_seen_by(12)), (None, None));

        assert_eq!(Grid::new(&world, [0, 2, 0])?.dimensions(), [3, 2, 2]);
        assert_eq!(Grid::new(&world, [1, 12])?.dimensions(), [1, 12]);
        for dimensions in [[5, 0], [2, 3], [usize::MAX, 3]] {
            fails(Grid::new(&world, dimensions), ErrorKind::BadArgument, &["12 ranks"]);
        }
        Ok(())
    });
}
