//! Serde values travel as CBOR, which describes itself and so suits every serde attribute.

use std::any::type_name;
use std::io;

use ciborium::de;
use pinwire_engine::Arrived;
use pinwire_memory::{Fingerprint, Span, TypeInfo};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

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
        let mut bytes = Vec::new();
        ciborium::into_writer(value, &mut bytes).map_err(|cause| {
            let (me, name) = (self.rank(), type_name::<T>());
            let cause = match cause {
                ciborium::ser::Error::Io(cause) => cause.to_string(),
                ciborium::ser::Error::Value(cause) => cause,
            };
            Error::new(
                ErrorKind::Encode,
                format_args!("rank {me} cannot serialise {name}: {cause}"),
            )
        })?;
        Ok(bytes)
    }

    /// Decodes what rank `source` sent.
    pub(crate) fn decode<T: DeserializeOwned>(&self, source: usize, bytes: &[u8]) -> Result<T> {
        let limit = self.endpoint().settings.nesting_limit;
        read(bytes, limit).map_err(|cause| {
            let (kind, cause) = match cause {
                de::Error::RecursionLimitExceeded => (
                    ErrorKind::Limit,
                    format!("it nests deeper than {limit} levels; raise PINWIRE_NESTING_LIMIT"),
                ),
                de::Error::Semantic(_, cause) => (ErrorKind::WrongType, cause),
                de::Error::Io(_) | de::Error::Syntax(_) => {
                    (ErrorKind::WrongType, "it is malformed".into())
                }
            };
            let (me, name) = (self.rank(), type_name::<T>());
            let text =
                format_args!("rank {me} cannot read rank {source}'s value as {name}: {cause}");
            Error::new(kind, text).about(source)
        })
    }

    pub(crate) fn decode_message<T: DeserializeOwned>(
        &self,
        arrived: &Arrived,
        span: &Span,
    ) -> Result<T> {
        self.decode(self.rank_of(arrived.source), &span[..arrived.envelope.len])
    }
}

/// A type that asks to see a `str` or bytes is refused more than ciborium's buffer holds. Its reader
/// with a larger buffer takes no nesting limit, so that is checked by a pass of its own.
fn read<T: DeserializeOwned>(bytes: &[u8], limit: usize) -> Result<T, de::Error<io::Error>> {
    const BUFFER: usize = 4096;
    match de::from_reader_with_recursion_limit(bytes, limit) {
        Err(de::Error::Semantic(..)) if bytes.len() > BUFFER => {
            de::from_reader_with_recursion_limit::<IgnoredAny, _>(bytes, limit)?;
            de::from_reader_with_buffer(bytes, &mut vec![0; bytes.len()])
        }
        result => result,
    }
}
