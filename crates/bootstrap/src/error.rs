//! Why a job did not start.

use std::fmt::Display;

use crate::with_remedy;

/// A failure to start. Its text gives the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A setting, or a launcher's variable, is malformed, missing or unknown.
    #[error("{0}")]
    Setting(String),
    /// The ranks could not find each other, or the system refused something.
    #[error("{0}")]
    Startup(String),
}

/// Turns a lower error into [`Error::Startup`].
pub(crate) trait Context<T> {
    /// Reports a failure as "cannot `action`: cause".
    fn cannot(self, action: impl Display) -> Result<T, Error>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T, Error> {
        self.map_err(|cause| Error::Startup(with_remedy(format_args!("cannot {action}: {cause}"))))
    }
}

/// "rank 3", or "ranks 1, 4, 5 and 9 more".
pub(crate) fn name_ranks(ranks: impl IntoIterator<Item = u32>) -> String {
    const SHOWN: usize = 16;
    let mut ranks = ranks.into_iter();
    let shown: Vec<_> = ranks.by_ref().take(SHOWN).map(|rank| rank.to_string()).collect();
    match (&shown[..], ranks.count()) {
        ([only], _) => format!("rank {only}"),
        (_, 0) => format!("ranks {}", shown.join(", ")),
        (_, more) => format!("ranks {} and {more} more", shown.join(", ")),
    }
}
