//! A snapshot of the environment, so that what reads it can be tested with any other.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use crate::Error;

/// Environment variables. One whose value is blank counts as unset.
#[derive(Clone, Default)]
pub struct Environment(BTreeMap<String, OsString>);

impl Environment {
    /// This process's variables.
    pub fn current() -> Self {
        std::env::vars_os().collect()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_os_str()))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.to_str().map(str::trim)
    }

    pub(crate) fn number(&self, name: &str) -> Result<Option<u32>, Error> {
        let Some(value) = self.0.get(name) else { return Ok(None) };
        match self.text(name).and_then(|text| text.parse().ok()) {
            Some(number) => Ok(Some(number)),
            None => Err(Error::Setting(format!("{name} is {value:?}: expected a whole number"))),
        }
    }
}

impl<N: Into<OsString>, V: Into<OsString>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(variables: I) -> Self {
        let variables = variables
            .into_iter()
            .map(|(name, value)| (name.into().to_string_lossy().into_owned(), value.into()))
            .filter(|(_, value): &(_, OsString)| !value.as_encoded_bytes().trim_ascii().is_empty());
        Self(variables.collect())
    }
}
