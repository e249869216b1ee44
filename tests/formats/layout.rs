//! Our structs against the vendor's, as a C++ compiler laid them out.

use std::collections::BTreeSet;

use serde_json::Value;
use udma::cq::Cqe;
use udma::cq::layout::{Head, Origin};
use udma::sqe::layout::{Access, Control, Header, KeyWord, Notify, Route};
use udma::sqe::{Id, Sge, Tpn};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::support::vectors::{LAYOUT_JSON, number, text};

/// Vendor fields, and a function that sets our fields for the same bits to all ones.
type Field<T> = (&'static [&'static str], fn(&mut T));

fn vendor(name: &str) -> Value {
    serde_json::from_str::<Value>(LAYOUT_JSON).unwrap()["structs"][name].take()
}

fn bits_of(field: &Value) -> std::ops::Range<usize> {
    let start = 8 * number::<usize>(&field["byte_offset"]) + number::<usize>(&field["bit_offset"]);
    start..start + number::<usize>(&field["bit_width"])
}

fn ones(bytes: &[u8]) -> BTreeSet<usize> {
    (0..8 * bytes.len()).filter(|bit| bytes[bit / 8] >> (bit % 8) & 1 == 1).collect()
}

/// Checks the size and each field, and that only reserved fields are left out of `ours`.
fn check<T: FromBytes + IntoBytes + Immutable>(vendor: &Value, ours: &[Field<T>]) {
    assert_eq!(size_of::<T>(), vendor["size"]);
    let mut unchecked: Vec<_> = vendor["fields"].as_array().unwrap().iter().collect();
    for (names, set) in ours {
        let fields: Vec<_> =
            unchecked.extract_if(.., |field| names.contains(&text(&field["name"]))).collect();
        assert_eq!(fields.len(), names.len(), "{names:?}");
        let mut value = T::new_zeroed();
        set(&mut value);
        assert_eq!(
            ones(value.as_bytes()),
            fields.into_iter().flat_map(bits_of).collect(),
            "{names:?}"
        );
    }
    unchecked.retain(|field| !text(&field["name"]).starts_with("rsv"));
    assert_eq!(unchecked, [&Value::Null; 0]);
}

#[test]
fn header() {
    let vendor = vendor("aclshmemi_sqe_ctx_t");
    assert_eq!(align_of::<Header>(), vendor["align"]);
    check::<Header>(
        &vendor,
        &[
            (&["sqe_bb_idx"], |h| h.control.set_bb_idx(!0)),
            (&["flag"], |h| {
                h.control = FLAGS.iter().fold(0, |all, (_, flag)| all | flag.into_bits()).into();
            }),
            (&["nf"], |h| h.control.set_nf(true)),
            (&["token_en"], |h| h.control.set_token_en(true)),
            (&["rmt_jetty_type"], |h| h.control.set_jetty_type(3)),
            (&["owner"], |h| h.control.set_owner(true)),
            (&["target_hint"], |h| h.control.set_hint(!0)),
            (&["opcode"], |h| h.control.set_opcode(!0)),
            (&["inline_msg_len"], |h| h.control.set_inline_len(0x3ff)),
            (&["tp_id"], |h| h.route = Route::new().with_tpn(Tpn::MAX)),
            (&["sge_num"], |h| h.route.set_sge_num(!0)),
            (&["rmt_jetty_or_seg_id"], |h| h.route.set_id(Id::MAX)),
            (&["rmt_eid_l"], |h| h.eid[0] = !0),
            (&["rmt_eid_h"], |h| h.eid[1] = !0),
            (&["rmt_token_value"], |h| h.access = Access::new().with_token(!0)),
            (&["udf_type"], |h| h.access.set_udf_type(!0)),
            (&["reduce_data_type"], |h| h.access.set_reduce_type(0xf)),
            (&["reduce_opcode"], |h| h.access.set_reduce_op(0xf)),
            (&["rmt_addr_l_or_token_id", "rmt_addr_h_or_token_value"], |h| h.remote_addr = !0),
        ],
    );
}

/// The parts of the vendor's `flag` byte, with the masks that its drivers give them.
const FLAGS: [(u8, Control); 7] = [
    (0x03, Control::new().with_order(3)),
    (0x04, Control::new().with_comp_order(true)),
    (0x08, Control::new().with_fence(true)),
    (0x10, Control::new().with_solicited(true)),
    (0x20, Control::new().with_cqe(true)),
    (0x40, Control::new().with_inline(true)),
    (0x80, Control::new().with_udf(true)),
];

#[test]
fn flag_bits() {
    for (mask, flag) in FLAGS {
        assert_eq!(flag.as_bytes(), [0, 0, mask, 0, 0, 0, 0, 0]);
    }
}

/// `write_atomic_add` keeps ten bits at bit 4 of byte 14, which the header has as reserved.
#[test]
fn high_bits_of_the_atomic_add_length() {
    assert_eq!(Route::new().with_len_high(0x3ff).as_bytes(), [0, 0, 0, 0, 0, 0, 0xf0, 0x3f]);
}

#[test]
fn sge() {
    let vendor = vendor("aclshmemi_sge_ctx_t");
    assert_eq!(align_of::<Sge>(), vendor["align"]);
    check::<Sge>(
        &vendor,
        &[
            (&["len"], |sge| sge.len = !0),
            (&["token_id"], |sge| sge.token_id = !0),
            (&["va"], |sge| sge.addr = !0),
        ],
    );
}

#[test]
fn notify() {
    let vendor = vendor("aclshmemi_notify_ctx_t");
    // Ours joins the vendor's 32-bit halves, so it is stricter. Its place in a WQE allows that.
    assert!(align_of::<Notify>().is_multiple_of(number(&vendor["align"])));
    assert!(size_of::<Header>().is_multiple_of(align_of::<Notify>()));
    check::<Notify>(
        &vendor,
        &[
            (&["notify_token_id"], |n| n.key = KeyWord::new().with_id(Id::MAX)),
            (&["notify_token_value"], |n| n.key.set_token(!0)),
            (&["notify_addr_l", "notify_addr_h"], |n| n.addr = !0),
            (&["notify_data_l", "notify_data_h"], |n| n.data = !0),
            (&["rsv2"], |n| n.reserved = !0),
        ],
    );
}

#[test]
fn cqe() {
    let vendor = vendor("aclshmemi_jfc_cqe_ctx_t");
    assert_eq!(align_of::<Cqe>(), vendor["align"]);
    check::<Cqe>(
        &vendor,
        &[
            (&["s_r"], |c| c.head = Head::new().with_receive(true)),
            (&["is_jetty"], |c| c.head = Head::new().with_is_jetty(true)),
            (&["owner"], |c| c.head = Head::new().with_owner(true)),
            (&["inline_en"], |c| c.head = Head::new().with_inline(true)),
            (&["opcode"], |c| c.head = Head::new().with_opcode(7)),
            (&["fd"], |c| c.head = Head::new().with_flush_done(true)),
            (&["substatus"], |c| c.head = Head::new().with_substatus(!0)),
            (&["status"], |c| c.head = Head::new().with_status(!0)),
            (&["entry_idx"], |c| c.head = Head::new().with_entry_idx(!0)),
            (&["local_num_l"], |c| c.head = Head::new().with_local_id_low(!0)),
            (&["local_num_h"], |c| c.origin = Origin::new().with_local_id_high(0xf)),
            (&["rmt_idx"], |c| c.origin = Origin::new().with_remote_id(Id::MAX)),
            (&["tpn"], |c| c.origin = Origin::new().with_tpn(Tpn::MAX)),
            (&["byte_cnt"], |c| c.byte_count = !0),
            (&["user_data_l", "user_data_h"], |c| c.user_data = !0),
            (&["rmt_eid"], |c| c.remote_eid = [!0; 2]),
            (&["data_l", "data_h", "inline_data"], |c| c.data = [!0; 20]),
        ],
    );
}
