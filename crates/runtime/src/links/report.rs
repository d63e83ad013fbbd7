//! How start-up words its errors and warnings.

use std::fmt::Display;
use std::io::Write;

use pinwire_bootstrap::{Cause, Error};

/// Reports a failure as "cannot `action`: cause".
pub fn cannot<E: Into<Cause>>(action: &str) -> impl FnOnce(E) -> Error {
    move |cause| Error::cannot(action, cause)
}

/// Says something that a program with no subscriber must show too.
pub fn warn(text: impl Display) {
    tracing::warn!("{text}");
    // One write keeps the line whole, and a closed standard error is no reason to fail.
    std::io::stderr().write_all(format!("pinwire: {text}\n").as_bytes()).ok();
}
