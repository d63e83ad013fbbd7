//! Starts a rank, makes its links, and ends it.

mod builder;
mod dismissal;
mod ending;
mod endpoint;
mod exit;
mod fabric;
mod linker;
mod parts;
mod reception;
mod threads;
#[cfg_attr(not(feature = "verbs"), path = "no_verbs.rs")]
mod verbs;

use std::fmt::Display;
use std::io::Write;

use pinwire_bootstrap::with_remedy;

pub use builder::{Builder, init, local};
pub(crate) use dismissal::GroupContext;
pub(crate) use endpoint::Endpoint;
pub(crate) use fabric::Fabric;
pub use fabric::Transport;

use crate::{Error, ErrorKind};

pub(crate) type Engine = pinwire_engine::Engine<Fabric>;

/// A function, since an `impl From` would make the internal type part of the public API.
pub(crate) fn from_bootstrap(error: pinwire_bootstrap::Error) -> Error {
    match error {
        pinwire_bootstrap::Error::Setting(text) => Error::new(ErrorKind::Setting, text),
        pinwire_bootstrap::Error::Startup(text) => Error::new(ErrorKind::Startup, text),
    }
}

pub(crate) fn cannot<E: Display>(action: &str) -> impl FnOnce(E) -> Error {
    move |cause| {
        Error::new(ErrorKind::Startup, with_remedy(format_args!("cannot {action}: {cause}")))
    }
}

/// Says that the job will be slower than it could be, where a program with no subscriber shows it too.
fn warn(text: impl Display) {
    tracing::warn!("{text}");
    // One write keeps the line whole, and a closed standard error is no reason to fail.
    std::io::stderr().write_all(format!("pinwire: {text}\n").as_bytes()).ok();
}
