//! The image's structs against the vendor's, as a C++ compiler laid them out.

use std::mem::offset_of;

use serde_json::Value;
use udma::qp_table::image::layout::{Arrays, CqContext, DeviceMeta, Info, MemoryInfo, WqContext};

use crate::support::vectors::{LAYOUT_JSON, number, text};

/// A field's name, its first bit and its width.
type Field = (String, usize, usize);

macro_rules! fields {
    ($type:ty: $($field:ident)*) => {
        vec![$((
            stringify!($field).to_owned(),
            8 * offset_of!($type, $field),
            8 * size_of_val(&<$type>::default().$field),
        )),*]
    };
}

fn check<T>(name: &str, ours: &[Field]) {
    let vendor = serde_json::from_str::<Value>(LAYOUT_JSON).unwrap()["structs"][name].take();
    assert_eq!(
        [size_of::<T>(), align_of::<T>()],
        ["size", "align"].map(|key| number::<usize>(&vendor[key]))
    );
    let theirs = vendor["fields"].as_array().unwrap().iter().map(|field| {
        let [byte, bit, width]: [usize; 3] =
            ["byte_offset", "bit_offset", "bit_width"].map(|key| number(&field[key]));
        (text(&field["name"]).to_owned(), 8 * byte + bit, width)
    });
    assert_eq!(ours, theirs.collect::<Vec<_>>(), "{name}");
}

#[test]
fn every_struct_has_the_vendors_fields() {
    let table = fields!(Arrays: sq_ptr rq_ptr scq_ptr rcq_ptr mem_ptr);
    check::<Arrays>("aclshmemi_udma_qp_table_t", &table);

    let mut info = fields!(Info: qp_num table table);
    (info[1].0, info[2].0) = ("direct".into(), "relay".into());
    check::<Info>("aclshmemi_aiv_udma_info_t", &info);

    let wq = fields!(WqContext: wqn buf_addr wqe_size depth head tail db_mode db_addr sl cqe_cnt amo_addr);
    check::<WqContext>("aclshmemi_udma_wq_ctx_t", &wq);

    let cq = fields!(CqContext: cqn buf_addr cqe_size depth head tail db_mode db_addr);
    check::<CqContext>("aclshmemi_udma_cq_ctx_t", &cq);

    let mut memory = fields!(
        MemoryInfo: token_value_valid rmt_jetty_type target_hint tpn tid rmt_token_value len addr eid_addr
    );
    memory[1].2 = MemoryInfo::JETTY_TYPE_MASK.trailing_ones() as usize;
    check::<MemoryInfo>("aclshmemi_ubmem_info_t", &memory);

    let meta = fields!(
        DeviceMeta: entity_id rank_id rank_size extra_context_size symmetric_size qp_info_address reserved
    );
    check::<DeviceMeta>("aclshmemi_udma_device_meta_t", &meta);
}
