//! What the breakdown says is wrong with an entry that decodes.

use crate::support::vectors::{cqes, text, wqes};
use crate::{hex_lines, run, wqe_hex};

const UNUSED: &str = "reserved or unused bits are set";

fn breakdown(kind: &str, input: &str) -> String {
    run(&["decode", kind], input).success().out
}

/// The breakdown of a vector with `bits` set in one byte.
fn with_bits(name: &str, at: usize, bits: u8) -> String {
    let mut bytes = hex::decode(wqe_hex(name)).unwrap();
    bytes[at] |= bits;
    breakdown("wqe", &hex::encode(bytes))
}

#[test]
fn only_vectors_with_noise_have_unused_bits() {
    let lines: Vec<_> = wqes().into_iter().map(|vector| vector.json).collect();
    assert!(!breakdown("wqe", &hex_lines(&lines)).contains(UNUSED));

    let mut lines: Vec<_> = cqes().into_iter().map(|vector| vector.json).collect();
    lines.retain(|line| line["completion"].get("error").is_none());
    let out = breakdown("cqe", &hex_lines(&lines));
    assert_eq!(out.split("\nline ").count(), lines.len());
    for (entry, line) in out.split("\nline ").zip(&lines) {
        assert_eq!(entry.contains(UNUSED), text(&line["name"]).contains("noise"), "{entry}");
    }
}

#[test]
fn reserved_bits_and_padding_are_named_by_byte() {
    for (name, at, bits) in [
        ("write_sge1", 3, 0x0f),
        ("write_sge1", 6, 0x3f),
        ("write_sge1", 14, 0xf0),
        ("write_sge1", 38, 0x01),
        ("write_sge2", 127, 0x80),
        ("write_notify_sge1", 72, 0xff),
        ("write_atomic_add_sge1", 39, 0x10),
        ("nop", 16, 0x02),
    ] {
        let out = with_bits(name, at, bits);
        assert!(
            out.ends_with(&format!("  warning         {UNUSED}: byte {at} = {bits:#04x}\n")),
            "{out}"
        );
    }
    // `bb_idx`, the owner bit and an SGE's token id.
    for at in [1, 3, 52] {
        assert!(!with_bits("write_sge1", at, 0x80).contains(UNUSED));
    }
}

#[test]
fn a_request_that_no_device_would_run_is_pointed_out() {
    assert!(with_bits("faa8", 40, 1).contains("is misaligned; use a multiple of 8"));
    assert!(
        with_bits("write_sge1", 51, 0x80).contains("no known device takes more than 268435456")
    );
}
