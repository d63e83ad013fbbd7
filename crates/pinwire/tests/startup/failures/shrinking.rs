//! What `shrink` does to the old group, and what it says of the new.

use pinwire::{Buf, ErrorKind, Sum};

use crate::harness::{fate_of, with_deadline};

fn on_ranks<R: Send + 'static>(size: usize, body: fn(pinwire::Group) -> R) -> Vec<R> {
    with_deadline(move || pinwire::local(size, body).unwrap())
}

#[test]
fn entering_releases_ranks_that_wait_on_live_peers_and_gives_their_buffers_back() {
    let sums = on_ranks(4, |world| {
        let other = world.duplicate().unwrap();
        // Rank 0 must not revoke the group while another is still duplicating it.
        other.barrier().unwrap();
        let buffer = || world.alloc::<u8>(1 << 20).unwrap();
        let waited = match world.rank() {
            0 => Ok(()),
            1 => world.from(2).start_recv_into(buffer()).wait().map(drop),
            2 => world.to(3).synchronous().start_send(buffer()).wait().map(drop),
            _ => world.barrier(),
        };
        if let Err(mut error) = waited {
            assert_eq!(error.kind(), ErrorKind::Revoked, "{error}");
            assert_eq!(error.take_buffer::<Buf<u8>>().is_some(), world.rank() < 3);
        } else {
            assert_eq!(world.rank(), 0);
        }
        let same = world.shrink().unwrap();
        assert_eq!((same.rank(), same.size()), (world.rank(), 4));
        other.barrier().expect("only the one group is revoked");
        same.all_reduce_one(world.rank() as u64, Sum).unwrap()
    });
    assert_eq!(sums, [6; 4]);
}

#[test]
fn entering_releases_ranks_that_spin_on_a_window_or_wait_to_close_it() {
    on_ranks(3, |world| {
        let (aside, window) = (world.duplicate().unwrap(), world.window::<u64>(1).unwrap());
        aside.barrier().unwrap();
        let error = match world.rank() {
            0 => return drop(world.shrink().unwrap()),
            1 => std::iter::repeat_with(|| window.compare_and_swap(0, 0, 1, 2))
                .inspect(|_| std::thread::yield_now())
                .find_map(Result::err),
            _ => window.close().err(),
        };
        assert_eq!(error.unwrap().kind(), ErrorKind::Revoked);
        assert_eq!(world.shrink().unwrap().size(), 3);
    });
}

#[test]
fn the_old_group_carries_nothing_more_and_shrinks_only_once() {
    on_ranks(2, |world| {
        let other = 1 - world.rank();
        let aside = world.duplicate().unwrap();
        world.to(other).send(&[1u8]).unwrap();
        aside.barrier().unwrap();
        let _new = world.shrink().unwrap();
        let errors = [
            world.to(other).send(&[1u8]).unwrap_err(),
            world.to(other).try_send(&[1u8]).unwrap_err(),
            world.from(other).recv_into(&mut [0u8]).unwrap_err(),
            world.from(other).try_recv_into(&mut [0u8]).unwrap_err(),
            world.barrier().unwrap_err(),
        ];
        assert_eq!(errors.map(|error| error.kind()), [ErrorKind::Revoked; 5]);
        assert_eq!(world.shrink().unwrap_err().kind(), ErrorKind::BadArgument);
    });
}

#[test]
fn a_lone_survivor_goes_on_when_every_exit_is_certain() {
    let sizes = on_ranks(4, |world| (world.rank() == 2).then(|| world.shrink().unwrap().size()));
    assert_eq!(sizes, [None, None, Some(1), None]);
}

#[test]
fn survivors_learn_their_places_and_the_collectives_that_all_completed() {
    let views = on_ranks(3, |world| {
        let aside = world.duplicate().unwrap();
        (0..4).for_each(|_| world.barrier().unwrap());
        aside.barrier().unwrap();
        if world.rank() == 0 {
            return None;
        }
        assert_eq!(fate_of(&aside, 0), ErrorKind::PeerLeft);
        world.barrier().unwrap_err();
        let new = world.shrink().unwrap();
        assert_eq!(world.completed_before_shrink(), None);
        let places = [0, 1, 2].map(|rank| world.translate(rank, &new));
        Some((new.rank(), places, new.completed_before_shrink()))
    });
    let view = |rank| Some((rank, [None, Some(0), Some(1)], Some(5)));
    assert_eq!(views, [None, view(0), view(1)]);
}
