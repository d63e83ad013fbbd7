//! The bytes that are left to read.

use crate::{Error, Result, tag};

#[derive(Clone, Copy)]
pub(super) struct Input<'de>(pub(super) &'de [u8]);

impl<'de> Input<'de> {
    #[inline]
    pub(super) fn peek(&self) -> Option<u8> {
        self.0.first().copied()
    }

    /// Reads `tag` if it is next.
    #[inline]
    pub(super) fn eat(&mut self, tag: u8) -> bool {
        self.0.strip_prefix(&[tag]).map(|rest| self.0 = rest).is_some()
    }

    /// Reads `text` if it is next and short. That is quicker than checking for UTF-8.
    #[inline]
    pub(super) fn eat_text(&mut self, text: &str) -> bool {
        let mut rest = *self;
        let is_next = text.len() < 0x80 && rest.eat(tag::TEXT | text.len() as u8);
        is_next && rest.0.strip_prefix(text.as_bytes()).map(|rest| self.0 = rest).is_some()
    }

    #[inline]
    pub(super) fn byte(&mut self) -> Result<u8> {
        self.array().map(|[byte]| byte)
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(Error::malformed)?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline]
    pub(super) fn take(&mut self, len: usize) -> Result<&'de [u8]> {
        self.0.split_off(..len).ok_or_else(Error::malformed)
    }

    #[inline]
    pub(super) fn length(&mut self) -> Result<usize> {
        let mut len = 0;
        for shift in (0..usize::BITS).step_by(7) {
            let byte = self.byte()?;
            len |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(len);
            }
        }
        Err(Error::malformed())
    }

    /// A length, and that many bytes.
    #[inline]
    pub(super) fn bytes(&mut self) -> Result<&'de [u8]> {
        let len = self.length()?;
        self.take(len)
    }

    /// A name, which need not be checked for UTF-8 only to be compared.
    #[inline]
    pub(super) fn name(&mut self) -> Result<&'de [u8]> {
        let tag = self.byte()?;
        self.bytes_of_text(tag)
    }

    #[inline]
    pub(super) fn text(&mut self) -> Result<&'de str> {
        let tag = self.byte()?;
        self.text_after(tag)
    }

    #[inline]
    pub(super) fn text_after(&mut self, tag: u8) -> Result<&'de str> {
        str::from_utf8(self.bytes_of_text(tag)?).map_err(|_| Error::malformed())
    }

    #[inline]
    fn bytes_of_text(&mut self, tag: u8) -> Result<&'de [u8]> {
        match tag {
            tag::TEXT.. => self.take(usize::from(tag - tag::TEXT)),
            tag::LONG_TEXT => self.bytes(),
            _ => Err(Error::new("invalid type, expected a name")),
        }
    }
}
