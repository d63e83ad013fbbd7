//! Collectives and groups, through the public API and on real transports. The crate's own tests
//! cover every size, root and algorithm on a simulated fabric.

#![forbid(unsafe_code)]

mod background;
mod errors;
mod groups;
mod operators;
mod tour;
mod varying;

use std::time::Duration;

use pinwire::{Builder, Error, ErrorKind, Group, Result};

const TIME_LIMIT: Duration = Duration::from_secs(240);

/// Runs ranks as threads, all of which must succeed in time.
fn on(ranks: usize, body: impl Fn(Group) -> Result<()> + Send + Sync + 'static) {
    on_built(Builder::new(), ranks, body);
}

fn on_built(
    builder: Builder,
    ranks: usize,
    body: impl Fn(Group) -> Result<()> + Send + Sync + 'static,
) {
    pinwire_sim::deadline(TIME_LIMIT, move || {
        builder.local(ranks, |world| body(world).unwrap()).unwrap();
    });
}

#[track_caller]
fn fails<T>(result: Result<T>, kind: ErrorKind, phrases: &[&str]) -> Error {
    let Err(error) = result else { panic!("it succeeded, and should be {kind:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "no {phrase:?} in {error:?}");
    }
    error
}
