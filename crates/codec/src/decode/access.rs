//! Hands a visitor the items of a sequence, a map or a variant.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, Error as _, IgnoredAny, Unexpected, Visitor};

use super::input::Input;
use super::{Decoder, Names};
use crate::{Error, Result, tag};

impl<'de> Decoder<'de> {
    #[inline]
    pub(super) fn visit_elements<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value> {
        let hint = self.hint()?;
        self.container(|decoder| visitor.visit_seq(Elements { decoder, hint }))
    }

    /// The keys are likely to be `fields`, in that order.
    #[inline]
    pub(super) fn visit_entries<V: Visitor<'de>>(
        &mut self,
        hint: Option<usize>,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value> {
        let key = self.input;
        self.container(|decoder| visitor.visit_map(Entries { decoder, hint, fields, key }))
    }

    /// Reads a variant from its name on. It is a part of the value with this `tag`.
    #[inline]
    pub(super) fn visit_variant<V: Visitor<'de>>(
        &mut self,
        tag: u8,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value> {
        let name = match tag {
            tag::LONG_TEXT.. => self.input.text_after(tag)?,
            _ => self.input.text()?,
        };
        let has_contents = matches!(tag, tag::VARIANT | tag::MAP);
        self.is_read = !has_contents;
        // `#[serde(other)]` would take it.
        if self.is_foreign && !variants.is_empty() && !variants.contains(&name) {
            return Err(Error::unknown_variant(name, variants));
        }
        let visit = |decoder: &mut Self| {
            visitor.visit_enum(Variant { decoder, name, variants, has_contents })
        };
        if has_contents { self.container(visit) } else { visit(self) }
    }
}

struct Elements<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    hint: Option<usize>,
}

impl<'de> de::SeqAccess<'de> for Elements<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.decoder.input.peek() == Some(tag::END) {
            return Ok(None);
        }
        self.hint = self.hint.map(|hint| hint.saturating_sub(1));
        self.decoder.value(seed).map(Some)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.hint
    }
}

struct Entries<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    hint: Option<usize>,
    fields: Names,
    /// Where the latest key starts, to name it in an error.
    key: Input<'de>,
}

impl<'de> de::MapAccess<'de> for Entries<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.key = self.decoder.input;
        if self.key.peek() == Some(tag::END) {
            return Ok(None);
        }
        self.hint = self.hint.map(|hint| hint.saturating_sub(1));
        match self.fields.split_off_first() {
            Some(field) if self.decoder.input.eat_text(field) => {
                seed.deserialize(BorrowedStrDeserializer::new(field)).map(Some)
            }
            _ => self.decoder.value(seed).map(Some),
        }
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let mut key = self.key;
        self.decoder.value(seed).map_err(move |error| error.within(key.text().ok()))
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.hint
    }
}

struct Variant<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    name: &'de str,
    variants: Names,
    has_contents: bool,
}

impl<'a, 'de> Variant<'a, 'de> {
    #[inline]
    fn contents(self) -> Result<&'a mut Decoder<'de>> {
        self.decoder.unmatched = None;
        match self.has_contents {
            true => Ok(self.decoder),
            false => Err(Error::invalid_type(Unexpected::UnitVariant, &"a variant with contents")),
        }
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Error;
    type Variant = Self;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((seed.deserialize(BorrowedStrDeserializer::<Error>::new(self.name))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Error;

    #[inline]
    fn unit_variant(self) -> Result<()> {
        match self.has_contents {
            false => Ok(()),
            true if self.variants.contains(&self.name) => self.newtype_variant(),
            // Another version's variant, for which `#[serde(other)]` stands.
            true => self.newtype_variant::<IgnoredAny>().map(drop),
        }
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        self.contents()?.value(seed)
    }

    #[inline]
    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.contents()?.deserialize_seq(visitor)
    }

    #[inline]
    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value> {
        let decoder = self.contents()?;
        match decoder.bare_tag()? {
            tag::MAP => decoder.hint().map(drop)?,
            tag::STRUCT => decoder.input.name().map(drop)?,
            tag => return Err(decoder.refuse(tag, &visitor)),
        }
        decoder.visit_entries(None, fields, visitor)
    }
}
