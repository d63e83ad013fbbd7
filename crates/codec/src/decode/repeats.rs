//! Keeps a set or a map from silently dropping what was sent twice.

use std::collections::HashSet;

use super::Decoder;
use crate::rust_type::has_distinct_keys;
use crate::{Error, Result, tag};

impl Decoder<'_> {
    /// Looks ahead through the next value, which is to be read as a `T`.
    #[inline]
    pub(super) fn refuse_repeats<T>(&self) -> Result<()> {
        let may_drop = has_distinct_keys::<T>() && self.input.peek() != Some(tag::DISTINCT);
        match may_drop && self.clone().repeats()? {
            true => Err(Error::new("it holds a key twice, and a set or a map would drop one")),
            false => Ok(()),
        }
    }

    /// Whether the next value has two elements, or two keys, that are written alike.
    fn repeats(mut self) -> Result<bool> {
        let (tag, mut seen) = (self.bare_tag()?, HashSet::new());
        match tag {
            tag::SEQ | tag::MAP => _ = self.hint()?,
            tag::STRUCT => _ = self.input.name()?,
            tag::PACKED | tag::BYTES | tag::ELEMENTS => {
                return Ok(!self.numbers(tag)?.chunks().all(|number| seen.insert(number)));
            }
            _ => return Ok(false),
        }
        while !self.input.eat(tag::END) {
            let start = self.input.0;
            self.skip()?;
            if !seen.insert(&start[..start.len() - self.input.0.len()]) {
                return Ok(true);
            }
            if tag != tag::SEQ {
                self.skip()?;
            }
        }
        Ok(false)
    }
}
