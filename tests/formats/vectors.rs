//! Every vector, in both directions.

use udma::cq::{Entry, Side, Status};
use udma::sqe::{Decoded, Payload, Request, Sge};
use zerocopy::IntoBytes;

use crate::support::vectors::{cqes, wqe, wqes};

#[test]
fn requests_encode_to_the_vendors_bytes() {
    for vector in wqes() {
        let name = &vector.name;
        let wqe = vector.request().encode(vector.position).expect(name);
        assert_eq!(hex::encode(wqe.as_bytes()), vector.json["bytes"], "{name}");
        assert_eq!(wqe.blocks().len(), vector.json["blocks"], "{name}");
        assert_eq!(wqe.doorbell(), vector.doorbell, "{name}");
    }
}

#[test]
fn the_vendors_bytes_decode_to_their_requests() {
    for vector in wqes() {
        let (name, blocks) = (&vector.name, vector.blocks());
        assert_eq!(Decoded::new(&blocks).expect(name).request(), vector.request(), "{name}");
        assert_eq!(blocks[0].wqe_blocks(), Ok(blocks.len()), "{name}");
    }
}

#[test]
fn empty_sges_and_local_token_ids_stay_out_of_the_wqe() {
    for vector in wqes() {
        let request = vector.request();
        let Payload::Sges(sges) = request.payload else { continue };
        let mut noisy = vec![Sge::new(0xbad, 0)];
        noisy.extend(sges.iter().flat_map(|&sge| [Sge { token_id: !0, ..sge }, Sge::new(1, 0)]));
        let wqe = Request { payload: Payload::Sges(&noisy), ..request }.encode(vector.position);
        assert_eq!(wqe.expect(&vector.name).as_bytes(), vector.bytes, "{}", vector.name);
    }
}

#[test]
fn the_decoder_ignores_the_owner_bit_and_bb_idx() {
    let vector = wqe("write_sge2");
    let mut blocks = vector.blocks();
    blocks[0].0[0] ^= 0x8000_ffff;
    assert_eq!(Decoded::new(&blocks).unwrap().request(), vector.request());
}

#[test]
fn cqes_decode_as_the_vendor_polled_them() {
    for vector in cqes() {
        let reported = Entry::decode(&vector.cqe).map(|entry| match entry.side {
            Side::FlushDone { .. } => Entry { status: Status::Success, entry_idx: 0, ..entry },
            _ => entry,
        });
        assert_eq!(reported, vector.expected, "{}", vector.name);
    }
}

#[test]
fn entries_encode_to_the_clean_cqes() {
    let mut checked = 0;
    for vector in cqes().iter().filter(|vector| !vector.is_noisy()) {
        let Ok(entry) = vector.expected else { continue };
        assert_eq!(hex::encode(entry.encode().as_bytes()), vector.json["bytes"], "{}", vector.name);
        checked += 1;
    }
    assert_eq!(checked, 43);
}

#[test]
fn only_twelve_status_pairs_are_defined() {
    let defined = (0..=u16::MAX).map(u16::to_be_bytes).filter(|&[code, subcode]| {
        Status::from_codes(code, subcode) != Status::Invalid { code, subcode }
    });
    let expected =
        [0x000, 0x100, 0x201, 0x202, 0x203, 0x204, 0x301, 0x302, 0x304, 0x400, 0x500, 0x600];
    assert_eq!(defined.map(u16::from_be_bytes).collect::<Vec<_>>(), expected);
}
