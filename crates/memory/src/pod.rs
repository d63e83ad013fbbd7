//! Other crates' `Pod` types, which cannot be made `Plain` from here.

use std::any::type_name;

use bytemuck::allocation::cast_vec;
use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::opaque::Opaque;
use crate::{Fingerprint, Plain};

/// Lets any `bytemuck::Pod` type travel as its bytes, such as a vector of glam or nalgebra. Its
/// conversions copy nothing.
///
/// Two of them match if their types have the same size and the same name, without modules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct AsPlain<T>(pub T);

impl<T: Pod> AsPlain<T> {
    /// The elements, to be sent.
    pub fn slice(elements: &[T]) -> &[Self] {
        cast_slice(elements)
    }

    /// The elements, to be received into.
    pub fn slice_mut(elements: &mut [T]) -> &mut [Self] {
        cast_slice_mut(elements)
    }

    /// The elements, for a call that owns its buffer.
    pub fn vec(elements: Vec<T>) -> Vec<Self> {
        cast_vec(elements)
    }

    /// Undoes [`AsPlain::vec`].
    pub fn unwrap_vec(elements: Vec<Self>) -> Vec<T> {
        cast_vec(elements)
    }
}

impl<T: Serialize> Serialize for AsPlain<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for AsPlain<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self)
    }
}

// SAFETY: `Pod` rules out padding, pointers, interior mutability and invalid values, and the
// assertion refuses a size of zero.
unsafe impl<T: Pod + Send + Sync> Plain for AsPlain<T> {
    const FINGERPRINT: Fingerprint = {
        assert!(size_of::<T>() > 0, "a Plain type cannot have size zero");
        Fingerprint::named("pod").number(size_of::<T>() as u64)
    };
    const OPAQUE: Opaque = Opaque::Whole(type_name::<T>);
}
