//! Refuses what the source text shows cannot be plain. The compiler checks the rest.

use syn::punctuated::Punctuated;
use syn::{Data, DeriveInput, Error, Fields, Generics, Ident, Meta, Result, Token, Type};

/// A struct whose fields lie in the order written.
pub(crate) struct Shape<'a> {
    pub(crate) name: &'a Ident,
    pub(crate) generics: &'a Generics,
    pub(crate) fields: &'a Fields,
    pub(crate) is_transparent: bool,
}

impl<'a> Shape<'a> {
    pub(crate) fn of(input: &'a DeriveInput) -> Result<Self> {
        let name = &input.ident;
        let refuse =
            |reason| Error::new(name.span(), format!("`{name}` cannot be Plain: {reason}"));
        let fields = match &input.data {
            Data::Struct(data) => &data.fields,
            Data::Enum(_) => {
                return Err(refuse(
                    "not all bytes are a valid enum; send an integer, or use `send_value`",
                ));
            }
            Data::Union(_) => {
                return Err(refuse("a union may hold uninitialised bytes; use a struct"));
            }
        };
        let is_transparent = has_repr(input, "transparent")?;
        if !is_transparent && !has_repr(input, "C")? {
            return Err(refuse("the compiler may reorder its fields; add `#[repr(C)]`"));
        }
        let faults = fields.iter().filter_map(|field| fault_in(&field.ty));
        let all = faults.reduce(|mut all, next| {
            all.combine(next);
            all
        });
        all.map_or(Ok(Self { name, generics: &input.generics, fields, is_transparent }), Err)
    }
}

fn has_repr(input: &DeriveInput, wanted: &str) -> Result<bool> {
    for repr in input.attrs.iter().filter(|attribute| attribute.path().is_ident("repr")) {
        let hints = repr.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)?;
        if hints.iter().any(|hint| hint.path().is_ident(wanted)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Only for a better message: behind an alias, these types fail a trait bound instead.
fn fault_in(ty: &Type) -> Option<Error> {
    let reason = match ty {
        Type::Array(array) => return fault_in(&array.elem),
        Type::Group(group) => return fault_in(&group.elem),
        Type::Ptr(_) | Type::Reference(_) | Type::BareFn(_) => {
            "a pointer or a reference: an address means nothing to another rank; use an index"
        }
        Type::Path(ty) if ty.path.is_ident("bool") => "a `bool`: not all bytes are one; use `u8`",
        Type::Path(ty) if ty.path.is_ident("char") => "a `char`: not all bytes are one; use `u32`",
        _ => return None,
    };
    Some(Error::new_spanned(ty, format!("a Plain type cannot hold {reason}")))
}
