//! Reduces between ranks: every type and operator by every path, and many into one place.

use strum::VariantArray;
use udma::hcomm::{DataType, Number, ReduceOp, Transfer};
use udma::rma::{Local, Plain};
use zerocopy::IntoBytes;

use crate::rank::{LONG, Rank, on, on_each_schedule};

/// The local reduce is the reference here; `arithmetic` checks that against models.
fn every_path_agrees(rank: &mut Rank<'_>) {
    let mut rng = fastrand::Rng::with_seed(3);
    // Without the second bit no byte starts a NaN, whose payload is not promised.
    let mut random = || (0..96).map(|_| rng.u8(1..0x40) | rng.u8(..) & 0x80).collect::<Vec<_>>();
    let (left, right) = (random(), random());
    let [start, operand] = [&left, &right].map(|bytes| rank.array(bytes));
    let [expected, far, near, own] = [(); 4].map(|()| rank.array(&left));
    let (peer, itself) = (rank.ahead(1), rank.ahead(0));
    let mut private = [0_u128; 6];
    for &data_type in DataType::VARIANTS.iter().filter(|_| rank.me == 0) {
        for &op in ReduceOp::VARIANTS {
            // Off the word boundaries, with neighbours that must stay as they are.
            let range = data_type.bytes()..96 - data_type.bytes();
            let inner = |array: udma::rma::Sym<u8>| array.slice(range.clone()).unwrap();
            private.as_mut_bytes().copy_from_slice(&left);
            // SAFETY: the array is not touched until the stream is joined.
            let unregistered =
                unsafe { Local::borrowed(&raw mut private.as_mut_bytes()[range.clone()]) };
            let stream = &mut rank.stream;
            for array in [expected, near, own] {
                stream.copy(array, start).unwrap();
            }
            stream.reduce_as(inner(expected), inner(operand), data_type, op).unwrap();
            stream.transfer(&peer, Transfer::write(far, start)).unwrap();
            for (channel, transfer) in [
                (&peer, Transfer::write(inner(far), inner(operand))),
                (&peer, Transfer::read(inner(near), inner(operand))),
                (&peer, Transfer::read(unregistered, inner(operand))),
                (&itself, Transfer::write(inner(own), inner(operand))),
            ] {
                stream.transfer(channel, transfer.reduce_as(data_type, op)).unwrap();
            }
            stream.transfer(&peer, Transfer::read(far, far)).unwrap();
            stream.join().unwrap();
            let results =
                [rank.values(far), rank.values(near), rank.values(own), private.as_bytes().into()];
            assert_ne!(rank.values(expected), left, "{op} of {data_type}");
            assert_eq!(results, [(); 4].map(|()| rank.values(expected)), "{op} of {data_type}");
        }
    }
}

#[test]
fn every_type_and_operator_works_by_every_path() {
    on_each_schedule(2, every_path_agrees);
    on("soft,no-reduce,no-faa,no-cas16", 2, every_path_agrees);
}

/// Every rank, the owner too, combines `operand` into rank 0's array `ROUNDS` times.
fn crowd<T: Plain + Number + PartialEq>(
    rank: &mut Rank<'_>,
    op: ReduceOp,
    [start, operand, end]: [T; 3],
) {
    // Over a chunk, so that there are two locks.
    let len = 70_000 / size_of::<T>();
    let [total, operands] = [start, operand].map(|value| rank.array(&vec![value; len]));
    let root = rank.channels[0].clone();
    for round in 0..ROUNDS {
        let transfer = if rank.me == 0 && round % 2 == 0 {
            Transfer::read(total, operands)
        } else {
            Transfer::write(total, operands)
        };
        let transfer = transfer.reduce(op);
        rank.stream
            .transfer(&root, if round + 1 == ROUNDS { transfer.notify(0) } else { transfer })
            .unwrap();
    }
    if rank.me == 0 {
        rank.channels.iter().for_each(|channel| channel.wait(0, LONG).unwrap());
        assert!(rank.values(total) == vec![end; len], "{op} of {}", T::DATA_TYPE);
    }
    rank.settle();
}

const ROUNDS: u32 = 6;

#[test]
fn several_ranks_reduce_into_one_place() {
    on_each_schedule(4, |rank| {
        let times = 4 * ROUNDS;
        crowd(rank, ReduceOp::Sum, [0.0, 0.5, f64::from(times) / 2.0]);
        crowd(rank, ReduceOp::Sum, [0, u64::MAX.into(), i128::from(times) * i128::from(u64::MAX)]);
        crowd(rank, ReduceOp::Product, [1, 3, 3_u32.wrapping_pow(times)]);
        crowd(rank, ReduceOp::Sum, [0, 1, times]);
    });
}
