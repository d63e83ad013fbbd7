//! A program's collectives never match those that the library makes for itself.

use pinwire::{ErrorKind, Group, Result, Sum, Transport, Window};
use serde::{Deserialize, Serialize};

use crate::run;

/// Has the fields of what a rank says about its part of a window.
#[derive(Serialize, Deserialize)]
struct Card {
    fingerprint: u64,
    element: String,
    len: usize,
    region: Result<u64, String>,
    key: Option<[u64; 2]>,
    atomic_nic: Option<String>,
}

pub(crate) fn a_gathering_of_look_alike_values_does_not_make_a_window(transport: Transport) {
    run(transport, 2, |world| {
        let (element, region) = ("u64".into(), Ok(1));
        let card = Card { fingerprint: 0, element, len: 1, region, key: None, atomic_nic: None };
        let error = match world.rank() {
            0 => world.window::<u64>(1).err(),
            _ => world.all_gather_value(&card).err(),
        };
        let error = error.expect("the calls matched");
        assert_eq!(error.kind(), ErrorKind::Disagreement, "{error}");
        assert!(error.to_string().contains("rank 0 called window, but"), "{error}");
        world.window::<u64>(1)?.close()
    });
}

pub(crate) fn no_call_matches_another_that_moves_the_same_bytes(transport: Transport) {
    type Call = fn(&Group, &[Window<u8>; 2]) -> Result<()>;
    const CALLS: [Call; 12] = [
        |world, _| world.barrier(),
        |_, windows| windows[0].sync(),
        |_, windows| windows[1].sync(),
        |world, _| world.duplicate().map(drop),
        |world, _| world.split(0, 0).map(drop),
        |world, _| world.window::<u8>(1).map(drop),
        |world, _| world.all_gather(&[0u64; 2], &mut [0; 4]),
        |world, _| world.all_gather(&[0u64], &mut [0; 2]),
        |world, _| world.all_gather_varying::<u8>(&[]).map(drop),
        |world, _| world.all_gather_value(&()).map(drop),
        |world, _| world.all_reduce(&mut [0u64; 2], Sum),
        |world, _| world.reduce_scatter(&[0u64; 2], &mut [0], Sum),
    ];
    run(transport, 2, |world| {
        let windows = [world.window(1)?, world.window(1)?];
        for pair in (0..CALLS.len()).flat_map(|one| (0..=one).map(move |other| [one, other])) {
            let outcome = CALLS[pair[world.rank()]](&world, &windows).map_err(|error| error.kind());
            let expected = if pair[0] == pair[1] { Ok(()) } else { Err(ErrorKind::Disagreement) };
            assert_eq!(outcome, expected, "calls {pair:?}");
        }
        windows.into_iter().try_for_each(Window::close)
    });
}
