//! Images as plain data, at addresses that this process does not have.

use std::mem::offset_of;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use udma::qp_table::image::layout::{CqContext, DeviceMeta, MemoryInfo, WqContext};
use udma::qp_table::image::{DoorbellMode, Entry, Region, RingFacts, Shape};
use udma::qp_table::{Image, Kind, Route, TableError};
use udma::sqe::{Counter, Depth, Eid, Id, JettyType, Target, Token, Tpn};

use crate::fails_with;

const BASE: u64 = 0x17ff_c000_0000;
const RINGS: u64 = 0x1240_0000_0000;

fn shape(kind: Kind) -> Shape {
    Shape { kind, me: 1, size: 3, qp_num: 2, heap_len: 1 << 30 }
}

/// An entry whose values all follow from a number that differs for each route.
fn numbered(n: u32, pe: usize) -> Entry {
    let ring = |id, offset: u64, head, tail| RingFacts {
        id: Id::new(id).unwrap(),
        addr: RINGS + (u64::from(n) << 24) + offset,
        depth: Depth::new("ring", 32768, 32768).unwrap(),
        head: Counter(head),
        tail: Counter(tail),
        doorbell: RINGS + (u64::from(n) << 24) + offset + 0x20_0080,
        doorbell_mode: DoorbellMode::Memory,
    };
    let eid = Eid(0x0011_2233_4455_6677_8899_aabb_ccdd_ee00 + u128::from(n));
    let (tpn, id) = (Tpn::new(0xab_0000 + n).unwrap(), Id::new(0xc_0000 + n).unwrap());
    let target = Target::new(eid, tpn, id, Some(Token(0xdead_0000 + n)));
    Entry {
        send: ring(5312 + n, 0, 107, 100),
        completions: ring(n, 0x40_0000, 0, 50),
        cqes_requested: Counter(53),
        service_level: 4,
        result_cell: RINGS - 64 + 8 * pe as u64,
        region: Region {
            target: target.with_jetty_type(JettyType::Group).with_hint(9),
            addr: 0x2000_0000_0000 + ((pe as u64) << 40),
            len: 1 << 30,
        },
    }
}

fn entry(route: Route) -> Entry {
    numbered(((route.pe * 3 + route.relay.unwrap_or(1)) * 2 + route.qp) as u32, route.pe)
}

fn sample(kind: Kind) -> Image {
    Image::from_fn(shape(kind), |route| Ok(entry(route))).unwrap()
}

/// Little-endian fields, each of a width in bytes.
fn packed(fields: &[(u64, usize)]) -> Vec<u8> {
    fields.iter().flat_map(|&(value, width)| value.to_le_bytes()[..width].to_vec()).collect()
}

#[test]
fn the_bytes_are_the_vendors_blob_and_then_the_eids() {
    for (kind, slots, live) in [
        (Kind::Direct, 3, &[(0, 1), (2, 7)][..]),
        (Kind::Relay, 9, &[(1, 1), (2, 2), (6, 6), (7, 7)]),
    ] {
        let count = slots * 2;
        let starts = [0, 64, 128, 176, 224, 264].map(|before| BASE + 48 + before * count);
        let mut arrays = [64, 48, 40, 16].map(|size| vec![0; size * count as usize]);
        for (&(slot, number), qp) in live.iter().flat_map(|live| [(live, 0), (live, 1)]) {
            let (index, n, pe) = (slot * 2 + qp, number * 2 + qp, number / 3);
            let (sq, cq) = (RINGS + (n << 24), RINGS + (n << 24) + 0x40_0000);
            #[rustfmt::skip]
            let structs = [
                packed(&[
                    (5312 + n, 8), (sq, 8), (64, 4), (32768, 4), (107, 4), (100, 4), (1, 8),
                    (sq + 0x20_0080, 8), (4, 4), (53, 4), (RINGS - 64 + 8 * pe, 8),
                ]),
                packed(&[(n, 8), (cq, 8), (64, 4), (32768, 4), (0, 4), (50, 4), (1, 8), (cq + 0x20_0080, 8)]),
                packed(&[
                    (1, 1), (2, 1), (9, 2), (0xab_0000 + n, 4), (0xc_0000 + n, 4), (0xdead_0000 + n, 4),
                    (1 << 30, 8), (0x2000_0000_0000 + (pe << 40), 8), (starts[5] + 16 * index, 8),
                ]),
                hex::decode(format!("{n:02x}eeddccbbaa99887766554433221100")).unwrap(),
            ];
            for (array, bytes) in arrays.iter_mut().zip(structs) {
                array[index as usize * bytes.len()..][..bytes.len()].copy_from_slice(&bytes);
            }
        }
        let pointers = starts[..5].iter().map(|&start| (start, 8));
        let info = packed(&[(2, 8)].into_iter().chain(pointers).collect::<Vec<_>>());
        let [sq, cq, memory, eids] = &arrays;
        let expected = [&info, sq, sq, cq, cq, memory, eids].map(Vec::as_slice).concat();

        let image = sample(kind);
        assert_eq!(hex::encode(image.to_bytes(BASE).unwrap()), hex::encode(&expected));
        assert_eq!(image.byte_len(), expected.len());
        let meta = DeviceMeta {
            rank_id: 1,
            rank_size: 3,
            symmetric_size: 1 << 30,
            qp_info_address: BASE,
            ..DeviceMeta::default()
        };
        assert_eq!(image.meta(BASE), meta);
        assert_eq!(Image::parse(&meta, kind, &expected).unwrap(), image);
    }
}

#[test]
fn an_image_moves_to_any_base_that_it_fits() {
    let image = sample(Kind::Relay);
    for base in [0, 8, u64::MAX - 7 - image.byte_len() as u64] {
        let bytes = image.to_bytes(base).unwrap();
        assert_eq!(Image::parse(&image.meta(base), Kind::Relay, &bytes).unwrap(), image);
    }
    fails_with(image.to_bytes(BASE + 4), &["multiple of 8"]);
    fails_with(image.to_bytes(u64::MAX - 1023), &["passes the last address"]);
    fails_with(
        image.to_bytes(entry(0.into()).send.addr + 64),
        &["sq.buf_addr for PE 0", "overlaps"],
    );

    let route = Route::to(2).via(0).qp(1);
    assert_eq!(*image.entry(route).unwrap(), entry(route));
    fails_with(image.entry(Route::to(2).via(2)), &["cannot relay"]);
}

#[test]
fn a_length_is_never_cut_silently() {
    let heap_len = (1 << 32) + 4096;
    let long = |route| {
        Ok(Entry { region: Region { len: heap_len, ..entry(route).region }, ..entry(route) })
    };
    let image = Image::from_fn(Shape { heap_len, ..shape(Kind::Direct) }, long).unwrap();
    fails_with(image.to_bytes(BASE), &["4294971392", "4294967295", "saturating_lengths"]);

    let mut bytes = image.clone().saturating_lengths().to_bytes(BASE).unwrap();
    let len = 48 + 224 * 6 + offset_of!(MemoryInfo, len);
    assert_eq!(bytes[len..][..4], [0xff; 4]);
    assert_eq!(Image::parse(&image.meta(BASE), Kind::Direct, &bytes).unwrap(), image);
    // The vendor's runtime keeps the low 32 bits.
    bytes[len..][..4].copy_from_slice(&4096_u32.to_le_bytes());
    assert_eq!(Image::parse(&image.meta(BASE), Kind::Direct, &bytes).unwrap(), image);
}

/// Parses the direct sample with some bytes replaced.
fn patched(patches: &[(usize, &[u8])]) -> Result<Image, TableError> {
    let image = sample(Kind::Direct);
    let mut bytes = image.to_bytes(BASE).unwrap();
    for (offset, patch) in patches {
        bytes[*offset..][..patch.len()].copy_from_slice(patch);
    }
    Image::parse(&image.meta(BASE), Kind::Direct, &bytes)
}

macro_rules! at {
    (sq.$field:ident) => {
        48 + offset_of!(WqContext, $field)
    };
    (scq.$field:ident) => {
        48 + 128 * 6 + offset_of!(CqContext, $field)
    };
    (mem.$field:ident) => {
        48 + 224 * 6 + offset_of!(MemoryInfo, $field)
    };
}

#[test]
fn each_malformed_field_is_named() {
    let other = entry(2.into());
    let cases: &[(usize, u64, usize, &str)] = &[
        (0, 0, 4, "qp_num is 0"),
        (0, 65, 4, "qp_num is 65"),
        (8, BASE - 64, 8, "sq_ptr (384 bytes at 0x17ffbfffffc0) lies outside"),
        (24, BASE + 52, 8, "scq_ptr (288 bytes at 0x17ffc0000034) must start at a multiple of 8"),
        (40, u64::MAX - 7, 8, "mem_ptr (240 bytes at 0xfffffffffffffff8) passes the last"),
        (at!(sq.wqn), 1 << 20, 4, "for PE 0, sq.wqn is 1048576"),
        (at!(sq.wqn) + 2 * 64, 1, 4, "entry 2 is in use, where rank 1's direct table"),
        (at!(sq.buf_addr), 0, 8, "sq.buf_addr is null"),
        (at!(sq.buf_addr), RINGS + 32, 8, "must start at a multiple of 64"),
        (at!(sq.buf_addr), other.send.addr, 8, "overlaps sq.buf_addr for PE 2"),
        (at!(sq.buf_addr), BASE, 8, "overlaps qp_info_address"),
        (at!(sq.wqe_size), 256, 4, "sq.wqe_size is 256, not 64"),
        (at!(sq.depth), 100, 4, "sq.depth is 100, not a power of two from 64 to 32768"),
        (at!(sq.depth), 65536, 4, "sq.depth is 65536"),
        (at!(sq.head), 99, 4, "sq.head is 99"),
        (at!(sq.head), 100 + 32769, 4, "sq.head is 32869"),
        (at!(sq.db_mode), u64::MAX, 4, "sq.db_mode is -1"),
        (at!(sq.db_addr), RINGS + 2, 8, "must start at a multiple of 4"),
        (at!(sq.db_addr), other.send.doorbell, 8, "overlaps sq.db_addr for PE 2"),
        (at!(sq.cqe_cnt), 49, 4, "sq.cqe_cnt is 49, not 0 to 7 past scq.tail"),
        (at!(sq.cqe_cnt), 58, 4, "sq.cqe_cnt is 58"),
        (at!(sq.amo_addr), 0, 8, "sq.amo_addr is null"),
        (at!(sq.amo_addr), other.completions.addr + 8, 8, "overlaps sq.amo_addr"),
        (at!(scq.cqn), 1 << 20, 4, "scq.cqn"),
        (at!(scq.buf_addr), other.completions.addr, 8, "overlaps scq.buf_addr"),
        (at!(scq.cqe_size), 128, 4, "scq.cqe_size is 128"),
        (at!(scq.depth), 0, 4, "scq.depth is 0"),
        (at!(scq.db_mode), 2, 4, "scq.db_mode is 2"),
        (at!(scq.db_addr), 0, 8, "scq.db_addr is null"),
        (at!(mem.token_value_valid), 2, 1, "mem.token_value_valid is 2"),
        (at!(mem.rmt_jetty_type), 3, 1, "mem.rmt_jetty_type is 3"),
        (at!(mem.tpn), 1 << 24, 4, "mem.tpn is 16777216"),
        (at!(mem.tid), 1 << 20, 4, "mem.tid is 1048576"),
        (at!(mem.len), 0, 4, "mem.len is 0"),
        (at!(mem.addr), u64::MAX - 8, 8, "pass the last address"),
        (at!(mem.eid_addr), 0, 8, "mem.eid_addr for PE 0"),
    ];
    for &(offset, value, width, message) in cases {
        fails_with(patched(&[(offset, &value.to_le_bytes()[..width])]), &[message]);
    }
}

#[test]
fn a_wrong_kind_or_meta_or_a_short_image_is_refused() {
    for (kind, wrong) in [(Kind::Direct, Kind::Relay), (Kind::Relay, Kind::Direct)] {
        let image = sample(kind);
        let (meta, bytes) = (image.meta(BASE), image.to_bytes(BASE).unwrap());
        fails_with(Image::parse(&meta, wrong, &bytes), &["entry 0", "its kind"]);
        let parse = |meta| Image::parse(&meta, kind, &bytes);
        fails_with(parse(DeviceMeta { rank_id: 0, ..meta }), &["is in use"]);
        fails_with(parse(DeviceMeta { rank_id: 3, ..meta }), &["rank 3", "0 to 2"]);
        fails_with(parse(DeviceMeta { rank_size: u32::MAX, ..meta }), &["number of ranks"]);
        for len in [0, 47, 400, bytes.len() - 65] {
            fails_with(Image::parse(&meta, kind, &bytes[..len]), &["lies outside"]);
        }
    }
}

#[test]
fn made_up_entries_get_the_same_checks() {
    let image = |entry: fn(Route) -> Entry| Image::from_fn(shape(Kind::Direct), |to| Ok(entry(to)));
    fails_with(image(|route| numbered(0, route.pe)), &["overlaps"]);
    fails_with(image(|route| Entry { result_cell: 0, ..entry(route) }), &["sq.amo_addr is null"]);
}

#[test]
fn a_tail_of_16_bits_is_widened() {
    let (head, tail) = (0x3_0002_u32.to_le_bytes(), 0xfffe_u32.to_le_bytes());
    let image = patched(&[(at!(sq.head), &head), (at!(sq.tail), &tail)]).unwrap();
    assert_eq!(image.entry(0).unwrap().send.tail, Counter(0x2_fffe));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_image_is_refused_or_can_be_written_again(
        damage in prop::collection::vec((0..48 + 280 * 6_usize, any::<[u8; 1]>()), 1..4),
    ) {
        let patches: Vec<_> = damage.iter().map(|(offset, byte)| (*offset, &byte[..])).collect();
        if let Ok(image) = patched(&patches) {
            let bytes = image.to_bytes(0).unwrap();
            prop_assert_eq!(Image::parse(&image.meta(0), Kind::Direct, &bytes).unwrap(), image);
        }
    }
}
