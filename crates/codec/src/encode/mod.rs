//! Writes a value.

mod compound;
mod packed;

use std::any::type_name;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::elements::MARK;
use crate::rust_type::{RustType, has_distinct_keys, number_tag, own_name};
use crate::{Error, Result, tag};

/// Appends `value` to `out`. After an error, `out` may hold a part of it.
#[inline]
pub fn encode<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    value.serialize(Encoder { out, source: type_name::<T> })
}

pub(crate) struct Encoder<'a> {
    out: &'a mut Vec<u8>,
    source: RustType,
}

impl Encoder<'_> {
    #[inline]
    fn tag(self, tag: u8) -> Self {
        self.out.push(tag);
        self
    }

    #[inline]
    fn len(self, mut len: usize) -> Self {
        while len >= 0x80 {
            self.out.push(len as u8 | 0x80);
            len >>= 7;
        }
        self.tag(len as u8)
    }

    #[inline]
    fn hint(self, items: Option<usize>) -> Self {
        self.len(items.map_or(0, |items| items.wrapping_add(1)))
    }

    #[inline]
    fn bytes(self, bytes: &[u8]) -> Self {
        self.out.extend_from_slice(bytes);
        self
    }

    #[inline]
    fn text(self, text: &str) -> Self {
        match u8::try_from(text.len()) {
            Ok(len @ ..0x80) => self.tag(tag::TEXT | len),
            _ => self.tag(tag::LONG_TEXT).len(text.len()),
        }
        .bytes(text.as_bytes())
    }

    #[inline]
    fn mark_distinct<Collection>(self) -> Self {
        if has_distinct_keys::<Collection>() { self.tag(tag::DISTINCT) } else { self }
    }

    #[inline]
    fn done(self) -> Result<()> {
        Ok(())
    }
}

#[inline]
fn exact_len(items: &impl Iterator) -> Option<usize> {
    let (least, most) = items.size_hint();
    most.filter(|&most| most == least)
}

macro_rules! numbers {
    ($($method:ident $number:ty, $tag:ident;)*) => {$(
        #[inline]
        fn $method(self, number: $number) -> Result<()> {
            let mut bytes = [tag::$tag; 1 + size_of::<$number>()];
            bytes[1..].copy_from_slice(&number.to_le_bytes());
            self.bytes(&bytes).done()
        }
    )*};
}

impl Serializer for Encoder<'_> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    numbers! {
        serialize_u8 u8, U8;
        serialize_u16 u16, U16;
        serialize_u32 u32, U32;
        serialize_u64 u64, U64;
        serialize_u128 u128, U128;
        serialize_i8 i8, I8;
        serialize_i16 i16, I16;
        serialize_i32 i32, I32;
        serialize_i64 i64, I64;
        serialize_i128 i128, I128;
        serialize_f32 f32, F32;
        serialize_f64 f64, F64;
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Result<()> {
        self.tag(if value { tag::TRUE } else { tag::FALSE }).done()
    }

    #[inline]
    fn serialize_char(self, value: char) -> Result<()> {
        self.tag(tag::CHAR).bytes(&u32::from(value).to_le_bytes()).done()
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Result<()> {
        self.text(text).done()
    }

    #[inline]
    fn serialize_bytes(self, bytes: &[u8]) -> Result<()> {
        self.tag(tag::BYTES).len(bytes.len()).bytes(bytes).done()
    }

    #[inline]
    fn serialize_none(self) -> Result<()> {
        self.tag(tag::NONE).done()
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        encode(value, self.tag(tag::SOME).out)
    }

    #[inline]
    fn serialize_unit(self) -> Result<()> {
        self.tag(tag::UNIT).done()
    }

    #[inline]
    fn serialize_unit_struct(self, name: &str) -> Result<()> {
        self.tag(tag::NAMED).text(name).serialize_unit()
    }

    #[inline]
    fn serialize_unit_variant(self, name: &str, _: u32, variant: &str) -> Result<()> {
        self.tag(tag::UNIT_VARIANT).text(name).text(variant).done()
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, value: &T) -> Result<()> {
        let this =
            if name == MARK { self.tag(tag::ELEMENTS) } else { self.tag(tag::NAMED).text(name) };
        encode(value, this.out)
    }

    #[inline]
    fn serialize_newtype_variant<T>(
        self,
        name: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Result<()>
    where
        T: Serialize + ?Sized,
    {
        let this = self.tag(tag::VARIANT).text(name).text(variant);
        encode(value, this.out)?;
        this.tag(tag::END).done()
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Self> {
        Ok(self.tag(tag::SEQ).hint(len))
    }

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<()> {
        let (this, mut items) = (self.mark_distinct::<I>(), items.into_iter());
        let len = exact_len(&items);
        if let (Some(tag), Some(len)) = (number_tag::<I::Item>(), len) {
            return this.pack(tag, len, items);
        }
        let this = this.serialize_seq(len)?;
        items.try_for_each(|item| encode(&item, this.out))?;
        this.tag(tag::END).done()
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> Result<Self> {
        self.serialize_seq(Some(len))
    }

    #[inline]
    fn serialize_tuple_struct(self, name: &str, len: usize) -> Result<Self> {
        self.tag(tag::NAMED).text(name).serialize_tuple(len)
    }

    #[inline]
    fn serialize_tuple_variant(
        self,
        name: &str,
        _: u32,
        variant: &str,
        len: usize,
    ) -> Result<Self> {
        self.tag(tag::VARIANT).text(name).text(variant).serialize_tuple(len)
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Self> {
        // Serde presents a struct that has a flattened field as a map of unknown length.
        match len.is_none().then(|| own_name(self.source)) {
            None | Some("") => Ok(self.tag(tag::MAP).hint(len)),
            Some(name) => self.serialize_struct(name, 0),
        }
    }

    #[inline]
    fn collect_map<K: Serialize, V: Serialize, I>(self, entries: I) -> Result<()>
    where
        I: IntoIterator<Item = (K, V)>,
    {
        let mut entries = entries.into_iter();
        let mut this = self.mark_distinct::<I>().tag(tag::MAP).hint(exact_len(&entries));
        entries.try_for_each(|(key, value)| this.serialize_entry(&key, &value))?;
        this.end()
    }

    #[inline]
    fn serialize_struct(self, name: &str, _: usize) -> Result<Self> {
        Ok(self.tag(tag::STRUCT).text(name))
    }

    #[inline]
    fn serialize_struct_variant(self, name: &str, _: u32, variant: &str, _: usize) -> Result<Self> {
        Ok(self.tag(tag::VARIANT).text(name).text(variant).tag(tag::MAP).hint(None))
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}
