//! What a type's name in Rust tells, where serde does not pass it on.

use std::any::type_name;

use crate::tag;

/// Gives a type's full name. Calling it is put off, since few values need it.
pub(crate) type RustType = fn() -> &'static str;

/// The bare name of the program's own type within any references, boxes and options.
pub(crate) fn own_name(rust_type: RustType) -> &'static str {
    let is_standard =
        |path: &str| ["core::", "alloc::", "std::"].iter().any(|it| path.starts_with(it));
    let mut paths = rust_type().split(['&', '<', '>', ',', ' ']);
    let own = paths.find(|path| path.contains("::") && !is_standard(path));
    own.and_then(|path| path.rsplit("::").next()).unwrap_or_default()
}

/// Whether `T` is, or refers to, a set or a map that keeps just one of two equal keys.
#[inline]
pub(crate) fn has_distinct_keys<T>() -> bool {
    let name = type_name::<T>().strip_prefix("&").unwrap_or(type_name::<T>());
    name.starts_with("std::collections::hash::")
        || name.starts_with("alloc::collections::btree::")
        || name.starts_with("hashbrown::")
        || name.starts_with("indexmap::")
}

/// The tag of every `T`, if `T` refers to a number of up to 64 bits.
#[inline]
pub(crate) fn number_tag<T>() -> Option<u8> {
    Some(match type_name::<T>() {
        "&u8" => tag::U8,
        "&u16" => tag::U16,
        "&u32" => tag::U32,
        "&u64" | "&usize" => tag::U64,
        "&i8" => tag::I8,
        "&i16" => tag::I16,
        "&i32" => tag::I32,
        "&i64" | "&isize" => tag::I64,
        "&f32" => tag::F32,
        "&f64" => tag::F64,
        _ => return None,
    })
}
