//! Completes a fingerprint with the names of types, which Rust gives only at run time.

use std::any::TypeId;
use std::ops::Deref;
use std::sync::OnceLock;

use crate::{Fingerprint, Plain, TypeInfo};

/// The parts of a type that are only `Pod`, and so have no fields to compare.
#[derive(Clone, Copy, Debug)]
pub enum Opaque {
    /// The whole type, which has this name.
    Whole(fn() -> &'static str),
    /// Those of each field.
    Fields(&'static [Opaque]),
}

impl Opaque {
    pub(crate) const NONE: Self = Self::Fields(&[]);

    const fn is_empty(self) -> bool {
        match self {
            Self::Whole(_) => false,
            Self::Fields(mut fields) => {
                while let [first, rest @ ..] = fields
                    && first.is_empty()
                {
                    fields = rest;
                }
                fields.is_empty()
            }
        }
    }

    /// Leaves modules out of each name, as two binaries may keep one type in different places.
    fn mix(&self, fingerprint: Fingerprint) -> Fingerprint {
        match self {
            Self::Whole(name) => name()
                .split_inclusive(['<', '>', '(', ')', '[', ']', ',', ';', '&'])
                .filter_map(|path| path.trim().rsplit("::").next())
                .fold(fingerprint, Fingerprint::text),
            Self::Fields(fields) => fields.iter().fold(fingerprint, |all, field| field.mix(all)),
        }
    }
}

/// Dereferences to a plain type's [`TypeInfo`]. That costs nothing unless it has opaque parts.
#[derive(Debug)]
pub struct LazyTypeInfo {
    /// The size of one element, never zero.
    pub size: usize,
    /// The alignment of one element.
    pub align: usize,
    /// All but the names of the opaque parts.
    pub constant: TypeInfo,
    opaque: Option<(fn() -> TypeId, Opaque)>,
}

/// An entry in a list that only grows, so that reading it takes no lock.
struct Completed {
    id: TypeId,
    info: TypeInfo,
    next: OnceLock<Box<Completed>>,
}

impl LazyTypeInfo {
    pub(crate) const fn of<T: Plain>() -> Self {
        let constant = TypeInfo::of::<T>(T::FINGERPRINT);
        let id: fn() -> TypeId = TypeId::of::<T>;
        let opaque = if T::OPAQUE.is_empty() { None } else { Some((id, T::OPAQUE)) };
        Self { size: constant.size, align: constant.align, constant, opaque }
    }

    fn completed(&self, id: TypeId, opaque: &Opaque) -> &'static TypeInfo {
        static LISTS: [OnceLock<Box<Completed>>; 64] = [const { OnceLock::new() }; 64];
        let mut link = &LISTS[self.constant.fingerprint.0 as usize % LISTS.len()];
        loop {
            let entry = link.get_or_init(|| {
                let fingerprint = opaque.mix(self.constant.fingerprint);
                let info = TypeInfo { fingerprint, ..self.constant };
                Box::new(Completed { id, info, next: OnceLock::new() })
            });
            if entry.id == id {
                return &entry.info;
            }
            link = &entry.next;
        }
    }
}

impl Deref for LazyTypeInfo {
    type Target = TypeInfo;

    #[inline(always)]
    fn deref(&self) -> &TypeInfo {
        match &self.opaque {
            None => &self.constant,
            Some((id, opaque)) => self.completed(id(), opaque),
        }
    }
}
