//! The one error type.

/// What went wrong, and what to do about it.
#[derive(Debug)]
pub struct Error(ErrorKind, String);

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is malformed or unknown.
    Setting,
    /// The job could not start.
    Startup,
    /// A rank has gone.
    PeerGone,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(kind, message.into())
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0
    }
}

impl From<pinwire_engine::Fault> for Error {
    fn from(fault: pinwire_engine::Fault) -> Self {
        Self::new(ErrorKind::PeerGone, format!("{fault:?}"))
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Error {}
