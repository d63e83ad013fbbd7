//! What each operator computes.

use pinwire::{BitAnd, BitOr, BitXor, Located, Max, Min, Product, Sum};

use crate::on;

#[test]
fn integers_are_reduced_by_every_operator_and_wrap() {
    on(3, |world| {
        let own = [200u8, 0b0110_1100, 0b0100_0110][world.rank()];
        assert_eq!(world.all_reduce_one(own, Sum)?, 122);
        assert_eq!(world.all_reduce_one(own, Product)?, 64);
        assert_eq!(world.all_reduce_one(own, Min)?, 70);
        assert_eq!(world.all_reduce_one(own.cast_signed(), Min)?, -56);
        assert_eq!(world.all_reduce_one(own, Max)?, 200);
        assert_eq!(world.all_reduce_one(own, BitAnd)?, 0b0100_0000);
        assert_eq!(world.all_reduce_one(own, BitOr)?, 0b1110_1110);
        assert_eq!(world.all_reduce_one(own, BitXor)?, 0b1110_0010);
        assert_eq!(world.all_reduce_one([[1, u128::MAX]; 2], Sum)?, [[3, u128::MAX - 2]; 2]);
        Ok(())
    });
}

#[test]
fn one_value_can_be_reduced_to_a_root_or_scanned_from_the_identity() {
    on(3, |world| {
        let (me, own) = (world.rank(), world.rank() as f64 + 2.0);
        assert_eq!(world.reduce_one(1, own, Product)?, (me == 1).then_some(24.0));
        assert_eq!(world.scan_one(own, Sum)?, [2.0, 5.0, 9.0][me]);
        assert_eq!(world.exclusive_scan_one(own, Product)?, [1.0, 2.0, 6.0][me]);
        assert_eq!(world.exclusive_scan_one(own, Max)?, [f64::NEG_INFINITY, 2.0, 3.0][me]);
        assert_eq!(world.exclusive_scan_one(me, BitAnd)?, [usize::MAX, 0, 0][me]);
        Ok(())
    });
}

#[test]
fn a_nan_on_any_rank_is_the_result_with_the_same_bits_everywhere() {
    on(3, |world| {
        let nan = f32::from_bits(0x7fc0_0001 + world.rank() as u32);
        let own: Vec<_> =
            (0..99).map(|at| if at % 3 <= world.rank() { nan } else { 1.0 }).collect();
        let (mut sum, mut least, mut greatest) = (own.clone(), own.clone(), own);
        world.all_reduce(&mut sum, Sum)?;
        world.all_reduce(&mut least, Min)?;
        world.all_reduce(&mut greatest, Max)?;
        let results = [sum, least, greatest].concat();
        assert!(results.iter().all(|result| result.is_nan()));
        let bits: Vec<_> = results.into_iter().map(f32::to_bits).collect();
        assert!(world.all_gather_varying(&bits)?.iter().all(|theirs| *theirs == bits));
        Ok(())
    });
}

#[test]
fn an_extreme_comes_with_its_lowest_location() {
    on(4, |world| {
        let (value, location) = [(2.5f32, 0), (-1.0, 70), (9.0, 5), (-1.0, 60)][world.rank()];
        let own = Located::new(value, location);
        assert_eq!(world.all_reduce_one(own, Min)?, Located::new(-1.0, 60));
        assert_eq!(world.all_reduce_one(own, Max)?, Located::new(9.0, 5));
        assert_eq!(world.all_reduce_one(Located::new(7u8, 9 - world.rank()), Max)?.location(), 6);
        Ok(())
    });
}

#[test]
fn a_closure_sees_elements_of_any_alignment() {
    #[derive(Clone, Copy, pinwire::Plain)]
    #[repr(C, align(128))]
    struct Wide([u64; 16]);

    on(3, |world| {
        let add = |a: Wide, b: Wide| Wide([a.0[0] + b.0[0]; 16]);
        for len in [1, 40, 3000] {
            let (mut all, mut earlier) = (vec![Wide([1; 16]); len], vec![Wide([1; 16]); len]);
            world.all_reduce_with(&mut all, add)?;
            world.scan_with(&mut earlier, add)?;
            assert!(all.iter().all(|wide| wide.0 == [3; 16]));
            assert!(earlier.iter().all(|wide| wide.0 == [world.rank() as u64 + 1; 16]));
        }
        Ok(())
    });
}

#[test]
fn elements_that_are_aligned_to_more_than_a_page_are_reduced_too() {
    #[derive(Clone, Copy, pinwire::Plain)]
    #[repr(C, align(16384))]
    struct Pages([u64; 2048]);

    on(3, |world| {
        let add = |a: Pages, b: Pages| Pages([a.0[0] + b.0[0]; 2048]);
        for len in [1, 2, 7, 30] {
            let (mut all, mut earlier) = (vec![Pages([1; 2048]); len], vec![Pages([1; 2048]); len]);
            world.all_reduce_with(&mut all, add)?;
            world.scan_with(&mut earlier, add)?;
            assert!(all.iter().all(|pages| pages.0 == [3; 2048]));
            assert!(earlier.iter().all(|pages| pages.0 == [world.rank() as u64 + 1; 2048]));
        }
        Ok(())
    });
}

#[cfg(feature = "half")]
#[test]
fn a_sum_or_product_of_two_halves_is_rounded_once() {
    use half::{bf16, f16};

    macro_rules! check {
        ($world:ident, $T:ident) => {
            let number =
                |rank: usize, at: usize| $T::from_f64(((at * 37 + rank * 11) % 500) as f64 / 7.0);
            let own: Vec<_> = (0..1000).map(|at| number($world.rank(), at)).collect();
            let (mut sum, mut product, mut greatest) = (own.clone(), own.clone(), own);
            $world.all_reduce(&mut sum, Sum)?;
            $world.all_reduce(&mut product, Product)?;
            $world.all_reduce(&mut greatest, Max)?;
            for at in 0..1000 {
                let (a, b) = (number(0, at).to_f64(), number(1, at).to_f64());
                let expected = [a + b, a * b, a.max(b)].map($T::from_f64);
                assert_eq!([sum[at], product[at], greatest[at]], expected);
            }
        };
    }

    on(2, |world| {
        check!(world, f16);
        check!(world, bf16);
        Ok(())
    });
}

#[cfg(feature = "num-complex")]
#[test]
fn complex_numbers_add_and_multiply() {
    use num_complex::Complex;

    on(3, |world| {
        assert_eq!(world.all_reduce_one(Complex::new(1f32, -2.0), Sum)?, Complex::new(3.0, -6.0));
        assert_eq!(
            world.all_reduce_one(Complex::new(1f64, 1.0), Product)?,
            Complex::new(-2.0, 2.0)
        );
        Ok(())
    });
}
