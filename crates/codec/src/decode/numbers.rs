//! Reads a number as any type that holds it exactly.

use std::any::type_name;
use std::fmt::Debug;
use std::slice::Chunks;

use serde::de::{DeserializeSeed, Deserializer, Error as _, SeqAccess, Unexpected, Visitor};
use serde::forward_to_deserialize_any;

use super::input::Input;
use super::left_over;
use crate::{Error, Result, tag};

/// A sequence of numbers that have one tag.
pub(crate) struct Numbers<'de> {
    tag: u8,
    width: usize,
    bytes: &'de [u8],
}

impl<'de> Numbers<'de> {
    #[inline]
    pub(crate) fn new(tag: u8, bytes: &'de [u8]) -> Result<Self> {
        let width = tag::width(tag).filter(|&width| bytes.len().is_multiple_of(width));
        Ok(Self { tag, width: width.ok_or_else(Error::malformed)?, bytes })
    }

    pub(super) fn chunks(&self) -> Chunks<'de, u8> {
        self.bytes.chunks(self.width)
    }

    #[inline]
    pub(crate) fn visit<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
        let value = visitor.visit_seq(&mut self)?;
        self.bytes.is_empty().then_some(value).ok_or_else(left_over)
    }
}

impl<'de> SeqAccess<'de> for Numbers<'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(bytes) = self.bytes.split_off(..self.width) else { return Ok(None) };
        seed.deserialize(Number::new(self.tag, bytes)).map(Some)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        Some(self.bytes.len() / self.width)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Number<'de> {
    tag: u8,
    /// How many more options and newtypes a type may put around it.
    room: u8,
    bytes: &'de [u8],
}

enum Value {
    Natural(u128),
    Negative(i128),
    F32(f32),
    F64(f64),
}

impl<'de> Number<'de> {
    #[inline]
    fn new(tag: u8, bytes: &'de [u8]) -> Self {
        Self { tag, room: 16, bytes }
    }

    pub(super) fn read(tag: u8, input: &mut Input<'de>) -> Result<Self> {
        Ok(Self::new(tag, input.take(tag::width(tag).ok_or_else(Error::malformed)?)?))
    }

    /// Shows an integer as 64 bits if it can, since serde's buffer takes no more.
    pub(super) fn visit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.value() {
            Value::Natural(wide) => match wide.try_into() {
                Ok(narrow) => visitor.visit_u64(narrow),
                Err(_) => visitor.visit_u128(wide),
            },
            Value::Negative(wide) => match wide.try_into() {
                Ok(narrow) => visitor.visit_i64(narrow),
                Err(_) => visitor.visit_i128(wide),
            },
            Value::F32(float) => visitor.visit_f32(float),
            Value::F64(float) => visitor.visit_f64(float),
        }
    }

    fn value(self) -> Value {
        let is_signed = matches!(self.tag, tag::I8..=tag::I128);
        let is_negative = is_signed && self.bytes.last() >= Some(&0x80);
        let mut bytes = [if is_negative { 0xff } else { 0 }; 16];
        bytes[..self.bytes.len()].copy_from_slice(self.bytes);
        let bits = u128::from_le_bytes(bytes);
        match self.tag {
            tag::F32 => Value::F32(f32::from_bits(bits as u32)),
            tag::F64 => Value::F64(f64::from_bits(bits as u64)),
            _ if is_negative => Value::Negative(bits as i128),
            _ => Value::Natural(bits),
        }
    }

    #[inline(never)]
    fn integer<T: TryFrom<u128> + TryFrom<i128>>(self) -> Result<T> {
        match self.value() {
            Value::Natural(wide) => wide.try_into().map_err(|_| inexact::<T>(wide)),
            Value::Negative(wide) => wide.try_into().map_err(|_| inexact::<T>(wide)),
            _ => Err(Error::invalid_type(Unexpected::Other("float"), &"integer")),
        }
    }

    fn double(self) -> Result<f64> {
        match self.value() {
            Value::F32(float) => Ok(float.into()),
            Value::F64(float) => Ok(float),
            _ => Err(Error::invalid_type(Unexpected::Other("integer"), &"float")),
        }
    }

    fn single(self) -> Result<f32> {
        let wide = self.double()?;
        let is_exact = f64::from(wide as f32).to_bits() == wide.to_bits();
        is_exact.then_some(wide as f32).ok_or_else(|| inexact::<f32>(wide))
    }

    #[inline]
    fn wrapped(self) -> Result<Self> {
        Ok(Self { room: self.room.checked_sub(1).ok_or_else(Error::too_deep)?, ..self })
    }
}

#[cold]
fn inexact<T>(number: impl Debug) -> Error {
    Error::new(format_args!("{} cannot hold {number:?} exactly", type_name::<T>()))
}

macro_rules! numbers {
    ($($method:ident $visit:ident $number:ty, $tag:ident, $convert:ident;)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(match self.bytes.try_into() {
                Ok(bytes) if self.tag == tag::$tag => <$number>::from_le_bytes(bytes),
                _ => self.$convert()?,
            })
        }
    )*};
}

impl<'de> Deserializer<'de> for Number<'de> {
    type Error = Error;

    numbers! {
        deserialize_u8 visit_u8 u8, U8, integer;
        deserialize_u16 visit_u16 u16, U16, integer;
        deserialize_u32 visit_u32 u32, U32, integer;
        deserialize_u64 visit_u64 u64, U64, integer;
        deserialize_u128 visit_u128 u128, U128, integer;
        deserialize_i8 visit_i8 i8, I8, integer;
        deserialize_i16 visit_i16 i16, I16, integer;
        deserialize_i32 visit_i32 i32, I32, integer;
        deserialize_i64 visit_i64 i64, I64, integer;
        deserialize_i128 visit_i128 i128, I128, integer;
        deserialize_f32 visit_f32 f32, F32, single;
        deserialize_f64 visit_f64 f64, F64, double;
    }

    forward_to_deserialize_any! {
        bool char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct enum
        identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.visit(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self.wrapped()?)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self.wrapped()?)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}
