//! Writes the items of a value whose head is written.

use serde::{Serialize, ser};

use super::{Encoder, encode};
use crate::tag::END;
use crate::{Error, Result};

/// Implements a trait by the methods that add an item, and the bytes that end the value.
macro_rules! compounds {
    ($($Trait:ident { $($method:ident($($field:ident)?)),* } $end:expr;)*) => {$(
        impl ser::$Trait for Encoder<'_> {
            type Ok = ();
            type Error = Error;

            $(#[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $($field: &str,)? item: &T) -> Result<()> {
                $(encode($field, self.out)?;)?
                encode(item, self.out)
            })*

            #[inline]
            fn end(self) -> Result<()> {
                self.bytes(&$end).done()
            }
        }
    )*};
}

compounds! {
    SerializeSeq { serialize_element() } [END];
    SerializeTuple { serialize_element() } [END];
    SerializeTupleStruct { serialize_field() } [END];
    SerializeTupleVariant { serialize_field() } [END, END];
    SerializeMap { serialize_key(), serialize_value() } [END];
    SerializeStruct { serialize_field(name) } [END];
    SerializeStructVariant { serialize_field(name) } [END, END];
}
