//! Why a value cannot be encoded or decoded.

use std::fmt::{self, Display};

use serde::{de, ser};

/// Why a value cannot be encoded or decoded.
#[derive(Debug)]
pub struct Error(Box<Cause>);

#[derive(Debug)]
enum Cause {
    TooDeep,
    Other { text: String, field: Option<String> },
}

impl Error {
    /// Whether the value nests deeper than the limit.
    pub fn is_too_deep(&self) -> bool {
        matches!(*self.0, Cause::TooDeep)
    }

    #[cold]
    pub(crate) fn new(text: impl Display) -> Self {
        Self(Cause::Other { text: shortened(&text.to_string()), field: None }.into())
    }

    #[cold]
    pub(crate) fn too_deep() -> Self {
        Self(Cause::TooDeep.into())
    }

    #[cold]
    pub(crate) fn malformed() -> Self {
        Self::new("it is malformed")
    }

    #[cold]
    pub(crate) fn wrong_name(sent: &[u8], wanted: &str) -> Self {
        let sent = String::from_utf8_lossy(sent);
        Self::new(format_args!("invalid type: `{sent}`, expected `{wanted}`"))
    }

    /// Names the field, unless one further in is named already.
    #[cold]
    pub(crate) fn within(mut self, name: Option<&str>) -> Self {
        if let Cause::Other { field: field @ None, .. } = &mut *self.0 {
            *field = name.map(shortened);
        }
        self
    }
}

/// Serde quotes values whole. The end is kept, as it says what was expected.
fn shortened(text: &str) -> String {
    const KEPT: usize = 150;
    match (text.char_indices().nth(KEPT), text.char_indices().nth_back(KEPT)) {
        (Some((head, _)), Some((tail, _))) if head < tail => {
            format!("{}…{}", &text[..head], &text[tail..])
        }
        _ => text.into(),
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Cause::TooDeep => f.write_str("it nests too deeply"),
            Cause::Other { text, field: None } => f.write_str(text),
            Cause::Other { text, field: Some(field) } => write!(f, "in `{field}`, {text}"),
        }
    }
}

impl std::error::Error for Error {}

impl ser::Error for Error {
    fn custom<T: Display>(text: T) -> Self {
        Self::new(text)
    }
}

impl de::Error for Error {
    fn custom<T: Display>(text: T) -> Self {
        Self::new(text)
    }
}
