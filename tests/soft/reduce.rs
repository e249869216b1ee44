//! Reduce, against arithmetic on `f64`, which holds every element exactly.

use strum::VariantArray;
use udma::Work;
use udma::queue::Local;
use udma::sqe::{Element, Operator, Reduce};

use crate::rig::{KINDS, Kind, LONG, Rig, noise};
use crate::setups::each_device;

#[derive(Clone, Copy)]
enum Format {
    Integer { bits: i32, signed: bool },
    Float { exponent: u32, fraction: u32, saturates: bool },
}

impl Format {
    fn of(element: Element) -> Self {
        let integer = |bits, signed| Self::Integer { bits, signed };
        let float = |exponent, fraction, saturates| Self::Float { exponent, fraction, saturates };
        match element {
            Element::I8 => integer(8, true),
            Element::I16 => integer(16, true),
            Element::I32 => integer(32, true),
            Element::U8 => integer(8, false),
            Element::U16 => integer(16, false),
            Element::U32 => integer(32, false),
            Element::F16 => float(5, 10, false),
            Element::F32 => float(8, 23, false),
            Element::Bf16 => float(8, 7, false),
            Element::Bf16Sat => float(8, 7, true),
        }
    }

    /// Infinity reads as the next power of two, which is where rounding takes it to be.
    fn value(self, raw: u32) -> f64 {
        let Self::Float { exponent, fraction, .. } = self else { return self.round(raw.into()) };
        let (scale, digits) = (raw >> fraction & ((1 << exponent) - 1), raw % (1 << fraction));
        let power =
            scale.max(1).cast_signed() - ((1 << (exponent - 1)) - 1 + fraction).cast_signed();
        let size = f64::from(digits + (scale.min(1) << fraction)) * 2_f64.powi(power);
        if raw >> (exponent + fraction) == 1 { -size } else { size }
    }

    /// Integers wrap. Floats go to the nearest, and at a tie to the even one.
    fn round(self, exact: f64) -> f64 {
        match self {
            Self::Integer { bits, signed } => {
                let least = if signed { -(2_f64.powi(bits - 1)) } else { 0.0 };
                (exact - least).rem_euclid(2_f64.powi(bits)) + least
            }
            Self::Float { exponent, fraction, saturates } => {
                let top = (((1 << exponent) - 1) << fraction) - u32::from(saturates);
                let fits = |raw| raw < top && self.value(raw) <= exact.abs();
                let bits = (0..31).rev().map(|bit| 1 << bit);
                let below = bits.fold(0, |raw, bit| if fits(raw | bit) { raw | bit } else { raw });
                let (low, high) = (self.value(below), self.value(below + 1));
                let up = (exact.abs() - low, below % 2) > (high - exact.abs(), 0);
                if up { high } else { low }.copysign(exact)
            }
        }
    }

    /// Pairs of finite elements: far apart, close together, and at the ends of the range.
    fn pairs(self, width: usize) -> Vec<[u32; 2]> {
        let sign = 1 << (8 * width - 1);
        let largest = match self {
            Self::Integer { .. } => sign - 1,
            Self::Float { fraction, .. } => sign - (1 << fraction) - 1,
        };
        let finite = |raw: u32| raw & sign | (raw % sign).min(largest);
        let random = elements(&noise(width, 200 * width), width);
        let far = random.chunks(2).map(|pair| [pair[0], pair[1]]);
        let close = random.chunks(2).map(|pair| [pair[0], pair[0] ^ pair[1] & (sign | 0x7f)]);
        let edges = [0, 1, largest, sign | 1, sign | largest];
        let edges = edges.into_iter().flat_map(|a| edges.map(|b| [a, b]));
        far.chain(close).chain(edges).map(|pair| pair.map(finite)).collect()
    }
}

fn elements(bytes: &[u8], width: usize) -> Vec<u32> {
    let raw = |bytes: &[u8]| bytes.iter().rev().fold(0, |raw, &byte| raw << 8 | u32::from(byte));
    bytes.chunks(width).map(raw).collect()
}

fn check(rig: &mut Rig, kind: Kind, reduce: Reduce) {
    let (format, width) = (Format::of(reduce.element), reduce.element.bytes());
    let pairs = format.pairs(width);
    let [old, operand] = [0, 1].map(|side| {
        let bytes = pairs.iter().flat_map(|pair| pair[side].to_le_bytes().into_iter().take(width));
        bytes.collect::<Vec<u8>>()
    });
    let combine = |pair: &[u32; 2]| match (reduce.operator, pair.map(|raw| format.value(raw))) {
        (Operator::Max, [a, b]) => a.max(b),
        (Operator::Min, [a, b]) => a.min(b),
        (_, [a, b]) => format.round(a + b),
    };
    let expected: Vec<_> = pairs.iter().map(combine).collect();
    let values = |bytes: Vec<u8>| {
        elements(&bytes, width).into_iter().map(|raw| format.value(raw)).collect::<Vec<_>>()
    };

    // One element in, so that the range starts and ends inside a word.
    let ((memory, remote), len) = (rig.expose(kind, 1024), old.len());
    let (at, source) = (remote.at(width), || rig.near.holding(&operand));
    for work in [Work::put(source(), at), Work::put_signal(source(), at, remote.at(1016), 0)] {
        memory.write(width, &old).unwrap();
        rig.near.ok(work.reduce(reduce));
        assert_eq!(values(memory.get(width, len)), expected, "{reduce:?}");
        assert_eq!(
            [memory.get(0, width), memory.get(width + len, width)].concat(),
            vec![0; 2 * width]
        );
    }
    memory.write(width, &operand).unwrap();
    let read = rig.near.ok(Work::get(rig.near.holding(&old), at).reduce(reduce));
    assert_eq!(values(read), expected, "reading with {reduce:?}");
    assert_eq!(memory.get(width, len), operand);
}

#[test]
fn each_type_and_operator_matches_the_model() {
    each_device(|config| {
        let mut rig = Rig::new(config);
        for (kind, &element) in
            KINDS.iter().flat_map(|&k| Element::VARIANTS.iter().map(move |e| (k, e)))
        {
            for operator in [Operator::Max, Operator::Min, Operator::Add] {
                check(&mut rig, kind, Reduce { element, operator });
            }
        }
    });
}

/// The device runs like WQEs in one loop, and combines up to 128 words at a time.
#[test]
fn a_batch_of_any_length_and_place_is_added_once_each_and_spares_its_neighbours() {
    const SIZE: usize = 3 << 10;
    each_device(|config| {
        let mut rig = Rig::new(config);
        let (memory, remote) = rig.expose(Kind::Allocated, SIZE);
        for element in [Element::U8, Element::U16, Element::U32] {
            let (how, width) = (Reduce { element, operator: Operator::Add }, element.bytes());
            let lens = [8, 16, 128, 1024, 2048].into_iter().flat_map(|n| [n - width, n, n + 12]);
            for (len, at) in lens.flat_map(|len| [(len, 8), (len, 8 + width)]) {
                let (before, operand) = (noise(len, SIZE), noise(at, len));
                memory.write(0, &before).unwrap();
                let sources = [(); 3].map(|()| match len {
                    ..=16 => Local::from(&operand[..]),
                    _ => rig.near.holding(&operand).into(),
                });
                let mut batch = rig.near.pair.batch();
                for source in sources {
                    batch.post(Work::put(source, remote.at(at)).reduce(how)).unwrap();
                }
                batch.ring();
                for _ in 0..3 {
                    rig.near.pair.wait(LONG).unwrap().ok().unwrap();
                }

                let mut expected = elements(&before, width);
                for (sum, term) in expected[at / width..].iter_mut().zip(elements(&operand, width))
                {
                    *sum = ((u64::from(*sum) + 3 * u64::from(term)) % (1 << (8 * width))) as u32;
                }
                let found = elements(&memory.get(0, SIZE), width);
                assert!(found == expected, "{len} bytes of {element} at {at}");
            }
        }
    });
}
