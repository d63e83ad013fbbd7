//! Serde values, which travel in the format of `pinwire_codec`.

use std::any::type_name;
use std::cell::Cell;

use pinwire_engine::Arrived;
use pinwire_memory::{Fingerprint, Span, TypeInfo};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, ErrorKind, Group, Result};

/// The type of every serde message. No plain type has its fingerprint.
pub(crate) const VALUE: &TypeInfo = &TypeInfo {
    fingerprint: Fingerprint::named("serde value"),
    size: 1,
    align: 1,
    name: || "a serde value",
};

impl Group {
    pub(crate) fn encode<T: Serialize + ?Sized>(&self, value: &T) -> Result<Vec<u8>> {
        // Most values fit, and are spared the first few doublings.
        let mut bytes = Vec::with_capacity(128);
        self.encode_into(value, &mut bytes).map(|()| bytes)
    }

    /// Shows `send` the value's bytes, in a buffer that this thread uses again.
    #[inline]
    pub(crate) fn with_encoded<T: Serialize + ?Sized>(
        &self,
        value: &T,
        send: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<()> {
        const LONGEST_KEPT: usize = 256 << 10;
        thread_local!(static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        // A thread that is ending has none, and does without.
        let mut bytes = SPARE.try_with(Cell::take).unwrap_or_default();
        let result = self.encode_into(value, &mut bytes).and_then(|()| send(&bytes));
        if bytes.capacity() <= LONGEST_KEPT {
            _ = SPARE.try_with(|spare| spare.set(bytes));
        }
        result
    }

    /// Replaces the contents of `bytes`, and keeps its allocation.
    #[inline]
    fn encode_into<T>(&self, value: &T, bytes: &mut Vec<u8>) -> Result<()>
    where
        T: Serialize + ?Sized,
    {
        bytes.clear();
        pinwire_codec::encode(value, bytes)
            .map_err(|cause| self.unwritable(type_name::<T>(), cause))
    }

    /// Decodes what rank `source` sent.
    #[inline]
    pub(crate) fn decode<T: DeserializeOwned>(&self, source: usize, bytes: &[u8]) -> Result<T> {
        pinwire_codec::decode(bytes, self.endpoint().settings.nesting_limit)
            .map_err(|cause| self.unreadable(source, type_name::<T>(), cause))
    }

    pub(crate) fn decode_message<T: DeserializeOwned>(
        &self,
        arrived: &Arrived,
        span: &Span,
    ) -> Result<T> {
        self.decode(self.rank_of(arrived.source), &span[..arrived.envelope.len])
    }

    #[cold]
    fn unwritable(&self, name: &str, cause: pinwire_codec::Error) -> Error {
        let me = self.rank();
        Error::new(ErrorKind::Encode, format_args!("rank {me} cannot serialise {name}: {cause}"))
    }

    #[cold]
    fn unreadable(&self, source: usize, name: &str, cause: pinwire_codec::Error) -> Error {
        let (me, limit) = (self.rank(), self.endpoint().settings.nesting_limit);
        let (kind, cause) = match cause.is_too_deep() {
            true => (
                ErrorKind::Limit,
                format!("it nests deeper than {limit} levels; raise PINWIRE_NESTING_LIMIT"),
            ),
            false => (ErrorKind::WrongType, cause.to_string()),
        };
        let text = format_args!("rank {me} cannot read rank {source}'s value as {name}: {cause}");
        Error::new(kind, text).about(source)
    }
}
