//! A rank that goes wrong while a window is made. It takes the steps of `Group::window` by hand.

use std::time::Duration;

use pinwire_engine::transport::RemoteAccess;
use pinwire_memory::{RegionId, Words};

use super::Window;
use super::open::{Card, Reach};
use crate::{Builder, ErrorKind, Group, Plain, Result, Transport};

fn on_two_ranks(body: impl Fn(Group) -> Result<()> + Send + Sync + 'static) {
    pinwire_sim::deadline(Duration::from_secs(120), move || {
        for transport in [Transport::Shm, Transport::Tcp] {
            Builder::new().transport(transport).local(2, |world| body(world).unwrap()).unwrap();
        }
    });
}

/// Rank 1 offers one word as `len` of them. Returns that word and rank 0's region.
fn claim(world: &Group, len: usize) -> Result<(Words, RegionId)> {
    world.connect_all()?;
    let (words, other) = (Words::create(8).unwrap(), world.peer(0)?);
    world.driver().with(|engine| engine.transport().share_window(other, &words));
    let card = Card {
        fingerprint: u64::FINGERPRINT.0,
        element: "u64".into(),
        len,
        region: Ok(words.region().id().0),
        key: None,
        atomic_nic: None,
    };
    let theirs = world.gather_cards(&card)?.0.remove(0).region.unwrap();
    Ok((words, RegionId(theirs)))
}

#[test]
fn a_part_is_freed_though_another_rank_never_opened_its_own() {
    on_two_ranks(|world| {
        if world.rank() == 1 {
            let (_, theirs) = claim(&world, 1)?;
            world.barrier().unwrap_err();
            world.to(0).send(&[theirs.0])?;
        } else {
            world.window::<u64>(1).unwrap_err();
            let id = RegionId(world.from(1).recv_vec()?.0[0]);
            while world.driver().with(|engine| engine.poll() | engine.window_user(id).is_some()) {
                std::thread::yield_now();
            }
        }
        world.barrier()
    });
}

#[test]
fn a_false_length_costs_the_link_and_panics_neither_rank() {
    type Access = fn(&Window<u64>) -> Result<()>;
    let accesses: [Access; 3] = [
        |window| window.get(1, 0, &mut [0; 2]),
        |window| window.put(1, 1, &[1]).and_then(|()| window.flush(1)),
        |window| window.fetch_add(1, 1 << 20, 1).map(drop),
    ];
    for access in accesses {
        on_two_ranks(move |world| {
            if world.rank() == 1 {
                let (words, theirs) = claim(&world, usize::MAX)?;
                let others = vec![(world.peer(0)?, theirs)];
                let id = words.region().id();
                world.driver().with(|engine| {
                    engine.open_window(words, others, Vec::new());
                    engine.serve_window(id);
                });
                world.gather_reaches(&Reach::default())?;
                world.to(0).send::<u8>(&[])?;
                let error = world.from(0).recv_vec::<u8>().unwrap_err();
                assert!(error.to_string().contains("misused a window"), "{error}");
            } else {
                let window = world.window::<u64>(1)?;
                world.from(1).recv_vec::<u8>()?;
                let beyond = window.put(1, usize::MAX / 2, &[1]).unwrap_err();
                assert_eq!(beyond.kind(), ErrorKind::OutOfBounds);
                assert_eq!(access(&window).unwrap_err().kind(), ErrorKind::PeerLost);
            }
            Ok(())
        });
    }
}
