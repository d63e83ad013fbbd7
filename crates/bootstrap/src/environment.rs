//! A snapshot of the environment, so that what reads it can be tested with any other.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::{fs, iter};

use crate::Error;

/// Environment variables. One whose value is blank counts as unset.
#[derive(Clone, Default)]
pub struct Environment {
    variables: BTreeMap<String, OsString>,
    process: Option<u32>,
}

impl Environment {
    /// This process's variables.
    pub fn current() -> Self {
        Self { process: Some(std::process::id()), ..std::env::vars_os().collect() }
    }

    /// The id of the process that has these variables, if one does.
    pub(crate) fn process(&self) -> Option<u32> {
        self.process
    }

    /// What this process's parent was started with, then its parent, and so on while they can be read.
    pub(crate) fn ancestors(&self) -> Vec<Self> {
        let parent = self.process.and_then(|_| Self::of_parent("self"));
        iter::successors(parent, |child| Self::of_parent(&child.process?.to_string())).collect()
    }

    fn of_parent(child: &str) -> Option<Self> {
        let status = fs::read(format!("/proc/{child}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        let parent: u32 = parent.trim().parse().ok()?;
        let entries = fs::read(format!("/proc/{parent}/environ")).ok()?;
        let variables = entries.split(|&byte| byte == 0).filter_map(|entry| {
            let mut parts = entry.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
            parts.next().zip(parts.next())
        });
        Some(Self { process: Some(parent), ..variables.collect() })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        self.variables.iter().map(|(name, value)| (name.as_str(), value.as_os_str()))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.variables.contains_key(name)
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.variables.get(name)?.to_str().map(str::trim)
    }

    pub(crate) fn number(&self, name: &str) -> Result<Option<u32>, Error> {
        let Some(value) = self.variables.get(name) else { return Ok(None) };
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
        Self { variables: variables.collect(), process: None }
    }
}
