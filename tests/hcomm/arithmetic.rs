//! The elements of a local reduce, against recorded tables and plain models.

use std::fmt::Debug;
use std::fs;

use half::{bf16, f16};
use strum::VariantArray;
use udma::hcomm::{DataType, Number, ReduceOp, Transfer};
use udma::rma::Plain;
use zerocopy::IntoBytes;

use crate::rank::{Rank, on};

/// `left` combined with `right` by a local reduce.
fn reduced<T: Plain>(
    rank: &mut Rank<'_>,
    [left, right]: [&[T]; 2],
    data_type: DataType,
    op: ReduceOp,
) -> Vec<T> {
    let (to, from) = (rank.array(left), rank.array(right));
    rank.stream.reduce_as(to, from, data_type, op).unwrap();
    rank.stream.join().unwrap();
    rank.values(to)
}

/// Whether two results are the same number, with the same sign, or both NaN.
fn same(actual: f64, expected: f64) -> bool {
    actual.to_bits() == expected.to_bits() || (actual.is_nan() && expected.is_nan())
}

/// The rule for zeros of either sign, which the references leave open.
fn of_zeros(left: f64, right: f64, op: ReduceOp) -> Option<f64> {
    let order = f64::total_cmp;
    match op {
        _ if left != 0.0 || right != 0.0 => None,
        ReduceOp::Max => Some(std::cmp::max_by(left, right, order)),
        ReduceOp::Min => Some(std::cmp::min_by(left, right, order)),
        ReduceOp::Sum | ReduceOp::Product => None,
    }
}

#[test]
fn every_pair_of_8_bit_floats_matches_the_recorded_tables() {
    let pairs = (0..=u16::MAX).map(|pair| ((pair >> 8) as u8, pair as u8));
    let (left, right): (Vec<_>, Vec<_>) = pairs.unzip();
    on("soft", 1, |rank| {
        for (data_type, name) in [
            (DataType::Hif8, "hif8"),
            (DataType::Fp8E4m3, "e4m3"),
            (DataType::Fp8E5m2, "e5m2"),
            (DataType::Fp8E8m0, "e8m0"),
        ] {
            let path = format!("{}/tests/vectors/float8/{name}.bin", env!("CARGO_MANIFEST_DIR"));
            let file = fs::read(path).unwrap();
            let (values, tables) = file.split_at(256 * 8);
            let value = |code: u8| f64::from_le_bytes(values.as_chunks().0[usize::from(code)]);
            assert_eq!(tables.len(), 4 << 16);
            for (&op, table) in ReduceOp::VARIANTS.iter().zip(tables.chunks(1 << 16)) {
                let results = reduced(rank, [&left, &right], data_type, op);
                for pair in 0..1 << 16 {
                    let (a, b) = (value(left[pair]), value(right[pair]));
                    let expected = of_zeros(a, b, op).unwrap_or(value(table[pair]));
                    let actual = value(results[pair]);
                    assert!(
                        same(actual, expected),
                        "{name} {op} of {a}, {b}: {actual}, not {expected}"
                    );
                }
            }
        }
    });
}

/// Every pair of `edges`, then random bits: an odd number in all, so that each loop has a tail.
fn operands<T: Plain>(edges: &[T]) -> [Vec<T>; 2] {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut sides = [(); 2].map(|()| vec![T::new_zeroed(); 5003]);
    for side in &mut sides {
        rng.fill(side.as_mut_bytes());
    }
    for pair in 0..edges.len().pow(2) {
        (sides[0][pair], sides[1][pair]) = (edges[pair / edges.len()], edges[pair % edges.len()]);
    }
    sides
}

/// Checks a local reduce, and the atomic one where the engine has it.
fn check<T: Plain + Number + Debug>(
    rank: &mut Rank<'_>,
    edges: &[T],
    is_right: impl Fn(T, T, ReduceOp, T) -> bool,
) {
    let [left, right] = operands(edges);
    for &op in ReduceOp::VARIANTS {
        let (to, from, itself) = (rank.array(&left), rank.array(&right), rank.ahead(0));
        rank.stream.transfer(&itself, Transfer::write(to, from).reduce(op)).unwrap();
        for results in [reduced(rank, [&left, &right], T::DATA_TYPE, op), rank.values(to)] {
            for ((&a, &b), actual) in left.iter().zip(&right).zip(results) {
                assert!(is_right(a, b, op, actual), "{op} of {a:?}, {b:?} is not {actual:?}");
            }
        }
    }
}

#[test]
fn integers_wrap() {
    macro_rules! each {
        ($rank:ident: $($type:ty),*) => {$(
            check::<$type>($rank, &[<$type>::MIN, 0, 1, 2, <$type>::MAX], |a, b, op, actual| {
                let (a, b) = (i128::from(a), i128::from(b));
                let exact = [a.overflowing_add(b).0, a.overflowing_mul(b).0, a.max(b), a.min(b)];
                exact[op as usize].as_bytes().starts_with(actual.as_bytes())
            });
        )*};
    }
    on("soft", 1, |rank| {
        each!(rank: i8, i16, i32, i64, i128, u8, u16, u32, u64);
    });
}

#[test]
fn floats_round_to_even_and_extremes_prefer_numbers() {
    macro_rules! each {
        ($rank:ident: $($type:ty),*) => {$({
            let (zero, tiny) = (<$type>::from_bits(0), <$type>::from_bits(1));
            let (most, infinity) = (<$type>::MAX, <$type>::INFINITY);
            let (signalling, full) = (<$type>::from_bits(infinity.to_bits() + 1), <$type>::from_bits(!0));
            let edges = [zero, -zero, tiny, most, -most, infinity, -infinity, signalling, full];
            check::<$type>($rank, &edges, |a, b, op, actual| {
                let (x, y) = (f64::from(a), f64::from(b));
                let expected = match op {
                    ReduceOp::Sum => (a + b).into(),
                    ReduceOp::Product => (a * b).into(),
                    _ if x.is_nan() => y,
                    _ if y.is_nan() => x,
                    ReduceOp::Max => x.max(y),
                    ReduceOp::Min => x.min(y),
                };
                same(actual.into(), of_zeros(x, y, op).unwrap_or(expected))
            });
        })*};
    }
    on("soft", 1, |rank| {
        each!(rank: f16, bf16, f32, f64);
    });
}
