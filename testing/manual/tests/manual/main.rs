//! What a release promises: its pages, its public API, and the mistakes that do not compile.

mod api;
mod listing;
mod mistakes;
mod pages;
mod traits;

use std::fs;
use std::path::{Path, PathBuf};

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The text at a path that is absolute or starts from the checkout.
fn read(path: impl AsRef<Path>) -> String {
    let path = checkout().join(path);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}
