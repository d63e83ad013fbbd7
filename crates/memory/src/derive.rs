//! What `#[derive(Plain)]` expands to.

use std::any::type_name;
use std::marker::PhantomData;

use bytemuck::Pod;

pub use crate::opaque::Opaque;
pub use crate::{Fingerprint, Plain};

/// The fields of a struct so far, laid end to end.
#[derive(Clone, Copy)]
pub struct Layout {
    size: usize,
    fields: Fingerprint,
}

impl Layout {
    /// No fields yet.
    pub const EMPTY: Self = Self { size: 0, fields: Fingerprint::named("struct") };

    /// No fields yet of a tuple struct, whose own name stands in for theirs.
    pub const fn named(name: &str) -> Self {
        Self { size: 0, fields: Self::EMPTY.fields.text(name) }
    }

    /// Adds a constant argument to that name, such as the 8 of `Fixed<8>`.
    pub const fn argument(self, value: u128) -> Self {
        Self { fields: self.fields.number(value as u64).number((value >> 64) as u64), ..self }
    }

    /// Appends a field. The proof is `Field::<T>::PROOF`.
    pub const fn field<T: PlainField<P>, P: Copy>(self, name: &str, _proof: P) -> Self {
        let fields = self.fields.text(name).number(self.size as u64).number(T::FINGERPRINT.0);
        Self { size: self.size + size_of::<T>(), fields }
    }

    /// Where the next field starts, unless there is padding.
    pub const fn size(self) -> usize {
        self.size
    }

    /// The fingerprint of a struct that has just these fields.
    pub const fn fingerprint(self) -> Fingerprint {
        self.fields.number(self.size as u64)
    }
}

/// The opaque parts of a field. The proof is `Field::<T>::PROOF`.
pub const fn opaque<T: PlainField<P>, P: Copy>(_proof: P) -> Opaque {
    T::OPAQUE
}

/// Chooses why `T` may be a field. An inherent constant hides a trait's, but only where it exists.
pub struct Field<T>(PhantomData<T>);

impl<T: Plain> Field<T> {
    /// The first choice, since it describes the type in full.
    pub const PROOF: ByPlain = ByPlain;
}

/// The second choice of [`Field`].
pub trait OrPod {
    /// Stands in for [`Field::PROOF`].
    const PROOF: ByPod = ByPod;
}

impl<T> OrPod for Field<T> {}

/// The field is [`Plain`].
#[derive(Clone, Copy)]
pub struct ByPlain;

/// The field has to be [`Pod`].
#[derive(Clone, Copy)]
pub struct ByPod;

/// A type that may be a field of a [`Plain`] struct.
///
/// # Safety
///
/// As for [`Plain`], except that the size may be zero.
#[diagnostic::on_unimplemented(
    message = "a Plain type cannot hold `{Self}`, which is neither `Plain` nor `bytemuck::Pod`",
    label = "cannot travel as its bytes",
    note = "use numbers, arrays and other Plain structs, or send the whole with `send_value`"
)]
pub unsafe trait PlainField<Proof> {
    /// The field's part in the struct's fingerprint.
    const FINGERPRINT: Fingerprint;
    /// What that leaves out.
    const OPAQUE: Opaque;
}

// SAFETY: the contract is `Plain`'s, and evaluating this constant evaluates `T`'s.
#[diagnostic::do_not_recommend]
unsafe impl<T: Plain> PlainField<ByPlain> for T {
    const FINGERPRINT: Fingerprint = <T as Plain>::FINGERPRINT;
    const OPAQUE: Opaque = <T as Plain>::OPAQUE;
}

// SAFETY: `Pod` rules out padding, pointers, interior mutability and invalid values.
#[diagnostic::do_not_recommend]
unsafe impl<T: Pod> PlainField<ByPod> for T {
    const FINGERPRINT: Fingerprint = Fingerprint::named("pod").number(size_of::<T>() as u64);
    const OPAQUE: Opaque = Opaque::Whole(type_name::<T>);
}
