//! What may be read as each kind of type.

use std::any::type_name;

use serde::de::{Deserializer, Error as _, Expected, Unexpected, Visitor};

use super::numbers::Number;
use super::{Decoder, Names};
use crate::rust_type::own_name;
use crate::{Error, Result, elements, tag};

macro_rules! numbers {
    ($($method:ident $visit:ident $number:ty, $tag:ident, $kind:literal;)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            if self.input.eat(tag::$tag) {
                self.is_read = true;
                return visitor.$visit(<$number>::from_le_bytes(self.input.array()?));
            }
            self.other_number($kind)?.$method(visitor)
        }
    )*};
}

/// The visitor decides whether it can take what was sent.
macro_rules! as_sent {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            let tag = self.bare_tag()?;
            self.visit(tag, visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Decoder<'de> {
    type Error = Error;

    numbers! {
        deserialize_u8 visit_u8 u8, U8, "integer";
        deserialize_u16 visit_u16 u16, U16, "integer";
        deserialize_u32 visit_u32 u32, U32, "integer";
        deserialize_u64 visit_u64 u64, U64, "integer";
        deserialize_u128 visit_u128 u128, U128, "integer";
        deserialize_i8 visit_i8 i8, I8, "integer";
        deserialize_i16 visit_i16 i16, I16, "integer";
        deserialize_i32 visit_i32 i32, I32, "integer";
        deserialize_i64 visit_i64 i64, I64, "integer";
        deserialize_i128 visit_i128 i128, I128, "integer";
        deserialize_f32 visit_f32 f32, F32, "float";
        deserialize_f64 visit_f64 f64, F64, "float";
    }

    as_sent! {
        deserialize_bool deserialize_char deserialize_str deserialize_bytes deserialize_unit
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        while self.input.eat(tag::NAMED) {
            self.pass_name()?;
        }
        if self.input.eat(tag::SOME) {
            return visitor.visit_some(self.wrapper()?);
        }
        match self.bare_tag()? {
            tag::ELEMENTS if elements::are_shown_whole_to::<V::Value>() => {
                let (kind, bytes) = self.elements()?;
                elements::show_whole(kind, bytes, visitor)
            }
            tag => self.visit(tag, visitor),
        }
    }

    /// This is how a struct passes over a field that it does not have.
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.is_foreign {
            true => Err(Error::new("data would be dropped, as the type is another and lacks it")),
            false => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.bare_tag()? {
            tag @ tag::LONG_TEXT.. => visitor.visit_string(self.input.text_after(tag)?.into()),
            tag => self.visit(tag, visitor),
        }
    }

    #[inline]
    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.bare_tag()? {
            tag::BYTES => visitor.visit_byte_buf(self.input.bytes()?.into()),
            tag => self.visit(tag, visitor),
        }
    }

    /// Serde would take a number for the position of a field, whatever its name.
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.bare_tag()? {
            tag if tag::width(tag).is_some() => Err(self.refuse(tag, &"a name")),
            tag => self.visit(tag, visitor),
        }
    }

    /// A bare value is `Some` and a unit is `None`, as `serde_json::Value` writes them.
    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.input.peek() == Some(tag::NAMED) {
            self.pass_name_of_option(own_name(type_name::<V::Value>))?;
        }
        if self.input.eat(tag::NONE) || self.input.eat(tag::UNIT) {
            self.is_read = true;
            return visitor.visit_none();
        }
        self.input.eat(tag::SOME);
        visitor.visit_some(self.wrapper()?)
    }

    #[inline]
    fn deserialize_unit_struct<V>(self, name: &'static str, visitor: V) -> Result<V::Value>
    where
        V: Visitor<'de>,
    {
        self.want_name(name);
        self.deserialize_unit(visitor)
    }

    #[inline]
    fn deserialize_newtype_struct<V>(self, name: &'static str, visitor: V) -> Result<V::Value>
    where
        V: Visitor<'de>,
    {
        self.want_name(name);
        visitor.visit_newtype_struct(self.wrapper()?)
    }

    #[inline]
    fn deserialize_tuple_struct<V>(
        self,
        name: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value>
    where
        V: Visitor<'de>,
    {
        self.want_name(name);
        self.deserialize_seq(visitor)
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.refuse_repeats::<V::Value>()?;
        match self.bare_tag()? {
            tag::SEQ => self.visit_elements(visitor),
            tag @ (tag::PACKED | tag::BYTES | tag::ELEMENTS) => self.numbers(tag)?.visit(visitor),
            tag => Err(self.refuse(tag, &visitor)),
        }
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.refuse_repeats::<V::Value>()?;
        let tag = self.bare_tag()?;
        if tag == tag::STRUCT {
            self.check_flattened(&visitor)?;
        }
        self.visit(tag, visitor)
    }

    #[inline]
    fn deserialize_struct<V>(
        self,
        name: &'static str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value>
    where
        V: Visitor<'de>,
    {
        let is_foreign = match self.bare_tag()? {
            tag::STRUCT => !self.input.eat_text(name) && self.is_foreign_struct(name)?,
            tag::MAP => self.hint().map(|_| true)?,
            tag => return Err(self.refuse(tag, &visitor)),
        };
        self.scoped(is_foreign, |this| this.visit_entries(None, fields, visitor))
    }

    #[inline]
    fn deserialize_enum<V>(
        self,
        name: &'static str,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value>
    where
        V: Visitor<'de>,
    {
        let tag = self.bare_tag()?;
        let is_foreign = match tag {
            tag::UNIT_VARIANT | tag::VARIANT => {
                let sent = self.input.name()?;
                !self.is_named(sent, name)
            }
            tag::MAP => self.hint().map(|_| true)?,
            tag::LONG_TEXT.. => true,
            _ => return Err(self.refuse(tag, &visitor)),
        };
        self.scoped(is_foreign, |this| this.visit_variant(tag, variants, visitor))
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

impl<'de> Decoder<'de> {
    /// Refuses the value whose bare `tag` has been read.
    #[cold]
    pub(super) fn refuse(&mut self, tag: u8, expected: &dyn Expected) -> Error {
        self.is_read = false;
        let sent = match tag {
            tag::U8..=tag::I128 => "integer",
            tag::F32 | tag::F64 => "float",
            tag::UNIT => "unit",
            tag::NONE => "None",
            tag::FALSE | tag::TRUE => "boolean",
            tag::CHAR => "character",
            tag::LONG_TEXT.. => "string",
            tag::BYTES => "bytes",
            tag::SEQ | tag::PACKED | tag::ELEMENTS => "sequence",
            tag::MAP => "map",
            tag::STRUCT => "struct",
            tag::UNIT_VARIANT | tag::VARIANT => "enum",
            _ => return Error::malformed(),
        };
        Error::invalid_type(Unexpected::Other(sent), expected)
    }

    /// Reads a number of another type than was wanted.
    fn other_number(&mut self, kind: &str) -> Result<Number<'de>> {
        match self.bare_tag()? {
            tag if tag::width(tag).is_some() => Number::read(tag, &mut self.input),
            tag => Err(self.refuse(tag, &kind)),
        }
    }

    /// Passes the name of a newtype around an option, unless that newtype is the wanted `content`.
    #[cold]
    fn pass_name_of_option(&mut self, content: &str) -> Result<()> {
        let mut rest = self.input;
        let is_content = rest.eat(tag::NAMED) && rest.name()? == content.as_bytes();
        if !is_content && matches!(rest.peek(), Some(tag::NONE | tag::SOME)) {
            self.input.eat(tag::NAMED);
            self.pass_name()?;
        }
        Ok(())
    }

    /// A struct with a flattened field reads itself as a map, and drops what it does not know with no
    /// sign. So it may read only a struct of its own name.
    fn check_flattened(&mut self, reader: &dyn Expected) -> Result<()> {
        let sent = { self.input }.name()?;
        if sent == own_name(self.target).as_bytes() {
            return Ok(());
        }
        match reader.to_string().strip_prefix("struct ") {
            Some(wanted) if sent != wanted.as_bytes() => {
                self.is_read = false;
                Err(Error::wrong_name(sent, wanted))
            }
            _ => Ok(()),
        }
    }

    /// Reads a struct's name. With no fields to compare, another name is an error.
    #[cold]
    fn is_foreign_struct(&mut self, wanted: &str) -> Result<bool> {
        self.is_read = false;
        let sent = self.input.name()?;
        match !self.is_named(sent, wanted) {
            true if self.input.peek() == Some(tag::END) => Err(Error::wrong_name(sent, wanted)),
            is_foreign => Ok(is_foreign),
        }
    }
}
