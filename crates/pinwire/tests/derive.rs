//! `#[derive(Plain)]` and its fingerprints.

#![forbid(unsafe_code)]

use std::marker::PhantomData;
use std::num::Wrapping;
use std::time::Duration;

use pinwire::{ErrorKind, Plain};

const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Plain)]
#[repr(C)]
struct Particle {
    position: [f64; 3],
    id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Plain)]
#[repr(C)]
struct Pair<A, B>(A, B);

fn fingerprint<T: Plain>() -> u64 {
    T::INFO.fingerprint.0
}

/// The fingerprint of a `repr(C)` struct with this body.
macro_rules! fingerprint_of {
    ($($body:tt)*) => {{
        #[derive(Clone, Copy, Plain)]
        #[repr(C)]
        struct Unnamed { $($body)* }
        fingerprint::<Unnamed>()
    }};
}

#[test]
fn fingerprints_are_wire_format_and_never_change() {
    assert_eq!(fingerprint::<u8>(), 0x7b48_96d5_63b6_d9ab);
    assert_eq!(fingerprint::<[f64; 3]>(), 0xa692_66e1_6fc6_d7c7);
    assert_eq!(fingerprint::<Particle>(), 0x836f_648a_fb56_8a66);
    assert_eq!(fingerprint::<Pair<u32, f32>>(), 0xd1ca_c4bf_4b6b_e827);
    assert_eq!(fingerprint_of!(count: Wrapping<u32>), 0x543a_5c1e_0756_16c6);
}

#[test]
fn neither_the_name_of_a_struct_with_named_fields_nor_their_spelling_matters() {
    type Id = core::primitive::u64;
    assert_eq!(fingerprint_of!(pub position: [f64; 1 + 2], r#id: Id), fingerprint::<Particle>());
}

#[test]
fn the_names_order_and_types_of_fields_all_matter() {
    let mut all = vec![
        fingerprint_of!(a: u32, b: u32),
        fingerprint_of!(b: u32, a: u32),
        fingerprint_of!(a: u32, c: u32),
        fingerprint_of!(a: u32, b: i32),
        fingerprint_of!(a: u32, b: [u32; 1]),
        fingerprint_of!(a: u32, b: Wrapping<u32>),
        fingerprint_of!(a: u32, b: Pair<u16, i16>),
        fingerprint_of!(a: u32, b: Pair<i16, u16>),
        fingerprint::<Pair<u32, u32>>(),
        fingerprint::<[u32; 2]>(),
    ];
    let count = all.len();
    all.sort_unstable();
    all.dedup();
    assert_eq!(all.len(), count);
}

#[test]
fn structs_of_every_shape_arrive_as_they_were_sent() {
    #[derive(Clone, Copy, Debug, PartialEq, Plain)]
    #[repr(transparent)]
    struct Id<Of>(u32, PhantomData<Of>);

    #[derive(Clone, Copy, Debug, PartialEq, Plain)]
    #[repr(C, packed)]
    struct Packed(u8, u64);

    #[derive(Clone, Copy, Debug, PartialEq, Plain)]
    #[repr(align(16))]
    #[repr(C)]
    struct Lanes<T = f32, const N: usize = 4>([T; N]);

    #[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    struct Foreign(u16, u16);

    fn arrives<T: Plain + PartialEq + std::fmt::Debug>(value: T) {
        let received = pinwire::local(1, |world| {
            world.to(0).send(&[value; 3]).unwrap();
            world.from(0).timeout(DEADLINE).recv_vec::<T>().unwrap().0
        });
        assert_eq!(received.unwrap(), [[value; 3]]);
    }

    #[derive(Clone, Copy, Debug, PartialEq, Plain)]
    #[repr(C)]
    struct Mixed([Foreign; 2], Id<bool>);

    arrives(Pair(Particle { position: [1.0, 2.0, 3.0], id: 4 }, 5_i64));
    arrives(Packed(1, u64::MAX - 1));
    arrives(Lanes([1.5_f32, 2.5, 3.5, 4.5]));
    arrives(Mixed([Foreign(1, 2), Foreign(3, 4)], Id(5, PhantomData)));
}

#[test]
fn a_struct_of_the_same_size_with_other_fields_is_refused_on_arrival() {
    let kinds = pinwire::local(1, |world| {
        world.to(0).send(&[Pair(1_u32, 2_f32)]).unwrap();
        world.from(0).timeout(DEADLINE).recv_vec::<Pair<f32, u32>>().unwrap_err().kind()
    });
    assert_eq!(kinds.unwrap(), [ErrorKind::WrongType]);
}

#[cfg(feature = "half")]
#[test]
fn the_two_half_floats_are_plain_and_distinct() {
    assert_eq!(fingerprint::<half::f16>(), 0x23eb_6817_cb0b_b1ed);
    assert_eq!(fingerprint::<half::bf16>(), 0xb5a1_193e_99af_e344);
}

#[cfg(feature = "num-complex")]
#[test]
fn a_complex_number_matches_a_struct_of_its_two_parts() {
    assert_eq!(fingerprint::<num_complex::Complex<f32>>(), fingerprint_of!(re: f32, im: f32));
}
