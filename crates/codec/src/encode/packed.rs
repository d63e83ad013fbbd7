//! Writes a sequence of numbers of one type, in a loop that compiles to a copy.

use std::fmt;

use serde::ser::Impossible;
use serde::{Serialize, Serializer};

use super::Encoder;
use crate::{Error, Result, tag};

impl Encoder<'_> {
    /// Each of the `len` items is a number of up to 64 bits, with this `tag`.
    #[inline]
    pub(super) fn pack(
        self,
        tag: u8,
        len: usize,
        items: impl Iterator<Item: Serialize>,
    ) -> Result<()> {
        let width = tag::width(tag).unwrap_or_default();
        let out = self.bytes(&[tag::PACKED, tag]).len(len.saturating_mul(width)).out;
        let start = out.len();
        let bits = items.map(|item| item.serialize(Bits).unwrap_or_default());
        match width {
            1 => out.extend(bits.map(|bits| bits as u8)),
            2 => out.extend(bits.flat_map(|bits| (bits as u16).to_le_bytes())),
            4 => out.extend(bits.flat_map(|bits| (bits as u32).to_le_bytes())),
            _ => out.extend(bits.flat_map(u64::to_le_bytes)),
        }
        match out.len() - start == len.saturating_mul(width) {
            true => Ok(()),
            false => Err(Error::new("an iterator misstated its length")),
        }
    }
}

/// Gives the bits of a number, and fails for any other value.
struct Bits;

macro_rules! numbers {
    ($($method:ident($number:ty) $(.$to_bits:ident)?;)*) => {$(
        #[inline]
        fn $method(self, number: $number) -> Result<u64, fmt::Error> {
            Ok(number$(.$to_bits())? as u64)
        }
    )*};
}

macro_rules! others {
    ($Output:ty: $($method:ident $(<$T:ident>)? ($($Argument:ty),*);)*) => {$(
        fn $method$(<$T: Serialize + ?Sized>)?(self, $(_: $Argument),*) -> Result<$Output, fmt::Error> {
            Err(fmt::Error)
        }
    )*};
}

type Never = Impossible<u64, fmt::Error>;

impl Serializer for Bits {
    type Ok = u64;
    type Error = fmt::Error;
    type SerializeSeq = Never;
    type SerializeTuple = Never;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeMap = Never;
    type SerializeStruct = Never;
    type SerializeStructVariant = Never;

    numbers! {
        serialize_u8(u8); serialize_u16(u16); serialize_u32(u32); serialize_u64(u64);
        serialize_i8(i8); serialize_i16(i16); serialize_i32(i32); serialize_i64(i64);
        serialize_f32(f32).to_bits; serialize_f64(f64).to_bits;
    }

    others! { u64:
        serialize_bool(bool); serialize_char(char); serialize_str(&str); serialize_bytes(&[u8]);
        serialize_none(); serialize_some<T>(&T); serialize_unit(); serialize_unit_struct(&str);
        serialize_unit_variant(&str, u32, &str); serialize_newtype_struct<T>(&str, &T);
        serialize_newtype_variant<T>(&str, u32, &str, &T);
    }

    others! { Never:
        serialize_seq(Option<usize>); serialize_tuple(usize); serialize_tuple_struct(&str, usize);
        serialize_tuple_variant(&str, u32, &str, usize); serialize_map(Option<usize>);
        serialize_struct(&str, usize); serialize_struct_variant(&str, u32, &str, usize);
    }
}
