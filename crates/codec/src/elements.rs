//! A run of plain elements, which is written as its bytes or lies beside the value.
//!
//! Serde has no way to say that. So this format's serializer and errors are known by their types, and
//! all others see an ordinary sequence.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{
    BorrowedBytesDeserializer, MapDeserializer, SeqAccessDeserializer, SeqDeserializer,
};
use serde::de::{Error as _, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::decode::Numbers;
use crate::encode::Encoder;
use crate::rust_type::number_tag;
use crate::{Error, tag};

/// The name of the newtype that the encoder writes as [`tag::ELEMENTS`].
pub(crate) const MARK: &str = "$pinwire::Elements";

/// Whether `S` writes this format.
#[inline]
pub fn is_encoder<S: Serializer>() -> bool {
    type_name::<S>() == type_name::<Encoder<'_>>()
}

/// Where the bytes of some elements are.
#[derive(Clone, Copy, Debug)]
pub enum Held<'a> {
    /// In the value.
    Inline(&'a [u8]),
    /// In the part with this index. See [`table_of_parts`](crate::table_of_parts).
    Beside(usize),
}

impl Held<'_> {
    /// Writes elements of type `T`. The serializer must be [this format's](is_encoder).
    pub fn serialize<T, S: Serializer>(self, fingerprint: u64, to: S) -> Result<S::Ok, S::Error> {
        // Numbers in this format are little-endian, and plain data is in the host's order.
        let number = match type_name::<T>() {
            "u128" => Some(tag::U128),
            "i128" => Some(tag::I128),
            _ => number_tag::<&T>(),
        };
        let number = number.filter(|_| cfg!(target_endian = "little"));
        let mut kind = [number.unwrap_or(tag::END); 9];
        kind[1..].copy_from_slice(&fingerprint.to_le_bytes());
        match self {
            Self::Inline(bytes) => to.serialize_newtype_struct(MARK, &(Bytes(&kind), Bytes(bytes))),
            Self::Beside(index) => to.serialize_newtype_struct(MARK, &(Bytes(&kind), index)),
        }
    }
}

struct Bytes<'a>(&'a [u8]);

impl Serialize for Bytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

/// Whether `T` is [`Elements`], or one of serde's own, which buffer or ignore what they read. Any other
/// type sees a sequence.
pub(crate) fn are_shown_whole_to<T>() -> bool {
    ["pinwire_codec::", "serde::", "serde_core::"].iter().any(|it| type_name::<T>().starts_with(it))
}

/// Shows elements in a shape that survives serde's buffer, and that no earlier variant of an untagged
/// enum fits: a newtype around a map, whose key is a sequence and so no field's name.
pub(crate) fn show_whole<'de, V: Visitor<'de>>(
    kind: &'de [u8],
    bytes: &'de [u8],
    visitor: V,
) -> Result<V::Value, Error> {
    let [kind, bytes] = [kind, bytes].map(BorrowedBytesDeserializer::new);
    let key = SeqDeserializer::new([kind].into_iter());
    visitor.visit_newtype_struct(MapDeserializer::new([(key, bytes)].into_iter()))
}

/// Elements that have been read.
#[derive(Debug)]
pub enum Elements<'de, T> {
    /// They were sent as a whole number of `T`s, and still lie in the message.
    Raw(&'de [u8]),
    /// They were read one by one.
    Parsed(Vec<T>),
}

impl<'de, T: Deserialize<'de>> Elements<'de, T> {
    /// Reads what [`Held::serialize`] wrote, or any sequence.
    pub fn deserialize<D: Deserializer<'de>>(fingerprint: u64, from: D) -> Result<Self, D::Error> {
        // Serde's buffer for untagged and flattened types keeps the error type of its source.
        match type_name::<D::Error>() == type_name::<Error>() {
            true => from.deserialize_any(Reader(fingerprint, PhantomData)),
            false => Vec::deserialize(from).map(Self::Parsed),
        }
    }
}

struct Reader<T>(u64, PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Reader<T> {
    type Value = Elements<'de, T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a sequence of {}", type_name::<T>())
    }

    fn visit_some<D: Deserializer<'de>>(self, content: D) -> Result<Self::Value, D::Error> {
        content.deserialize_any(self)
    }

    fn visit_newtype_struct<D>(self, content: D) -> Result<Self::Value, D::Error>
    where
        D: Deserializer<'de>,
    {
        content.deserialize_any(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, elements: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(elements)).map(Elements::Parsed)
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        let each = bytes.iter().map(|&byte| T::deserialize(byte.into_deserializer()));
        each.collect::<Result<_, E>>().map(Elements::Parsed)
    }

    /// Reads what [`show_whole`] shows.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let Ok(Some(([Kind([number, fingerprint @ ..])], bytes))) =
            map.next_entry::<[_; 1], &[u8]>()
        else {
            return Err(A::Error::invalid_type(de::Unexpected::Map, &self));
        };
        if fingerprint == self.0.to_le_bytes() && bytes.len().is_multiple_of(size_of::<T>()) {
            return Ok(Elements::Raw(bytes));
        }
        let sent = de::Unexpected::Other("a Frozen of another type");
        let numbers =
            Numbers::new(number, bytes).map_err(|_| A::Error::invalid_type(sent, &self))?;
        numbers.visit(self).map_err(A::Error::custom)
    }
}

/// The tag of a number, or else `END`, and a fingerprint.
struct Kind([u8; 9]);

impl<'de> Deserialize<'de> for Kind {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(from)?.try_into().map(Self).map_err(D::Error::custom)
    }
}
