//! Splitting, duplicating and translating.

use std::thread;

use pinwire::{Any, Sum};

use crate::on;

#[test]
fn a_split_orders_ranks_by_key_and_then_by_old_rank() {
    on(7, |world| {
        let me = world.rank();
        let group = world.split(me % 2, usize::from(me < 3))?;
        let members: &[usize] = [&[4, 6, 0, 2][..], &[3, 5, 1]][me % 2];
        assert_eq!(group.all_gather_value(&me)?, members);
        for (new, &old) in members.iter().enumerate() {
            assert_eq!(group.translate(new, &world), Some(old));
            assert_eq!(world.translate(old, &group), Some(new));
        }
        assert_eq!(world.translate((me + 1) % 2, &group), None);
        assert_eq!(group.translate(members.len(), &world), None);

        let alone = group.split(group.rank(), 0)?;
        assert_eq!((alone.size(), alone.all_reduce_one(me, Sum)?), (1, me));
        assert_eq!(alone.translate(0, &world), Some(me));
        Ok(())
    });
}

#[test]
fn a_groups_messages_match_no_other_groups_and_no_collective() {
    on(2, |world| {
        let reversed = world.split(0, 1 - world.rank())?;
        let groups =
            [world.duplicate()?, world.duplicate()?, reversed.duplicate()?, reversed, world];
        for (index, group) in groups.iter().enumerate() {
            group.to(1 - group.rank()).send(&[index])?;
        }
        for (index, group) in groups.iter().enumerate().rev() {
            group.barrier()?;
            let (message, status) = group.from(Any).tag(Any).recv_vec::<usize>()?;
            assert_eq!((message, status.source), (vec![index], 1 - group.rank()));
        }
        Ok(())
    });
}

#[test]
fn threads_run_collectives_on_their_own_duplicates_at_once() {
    on(3, |world| {
        let groups = [world.duplicate()?, world.duplicate()?, world.duplicate()?];
        thread::scope(|scope| {
            for (index, group) in groups.iter().enumerate() {
                scope.spawn(move || {
                    for len in [1, 700, 20_000].repeat(10) {
                        let mut data = vec![index + len; len];
                        group.all_reduce(&mut data, Sum).unwrap();
                        assert!(data.iter().all(|&sum| sum == 3 * (index + len)));
                    }
                });
            }
        });
        assert_eq!((world.completed_collectives(), groups[0].completed_collectives()), (3, 30));
        Ok(())
    });
}
