//! Dumps of rings. Those in `files` are the tools' own output, for a ring of 64 blocks that holds
//! the vectors named in `RING`, the last of them wrapping round.

use serde_json::Value;

use crate::support::vectors::{cqes, text, wqe};
use crate::{DECODE_CQE, DECODE_WQE, Outcome, assert_refused, run, wqe_hex};

const RING: [&str; 4] = ["nop", "cas8", "send_imm_inline17", "write_sge2"];
const XXD: &str = include_str!("files/ring.xxd");
const HEXDUMP: &str = include_str!("files/ring.hexdump");
const OD: &str = include_str!("files/ring.od");

fn requests(names: &[&str]) -> Vec<Value> {
    names.iter().map(|name| wqe(name).json["request"].take()).collect()
}

/// `hex` in rows of `width` bytes, each given its offset and its bytes.
fn rows(hex: &str, width: usize, row: impl Fn(usize, Vec<&str>) -> String) -> String {
    let bytes: Vec<_> = (0..hex.len()).step_by(2).map(|at| &hex[at..at + 2]).collect();
    (0..)
        .step_by(width)
        .zip(bytes.chunks(width))
        .map(|(at, bytes)| row(at, bytes.into()) + "\n")
        .collect()
}

#[test]
fn each_tools_dump_of_a_ring_gives_its_wqes() {
    for dump in [XXD, HEXDUMP, OD] {
        let mangled = dump.to_uppercase().replace('\n', " \r\n\r\n  ");
        for input in [dump, dump.trim_end(), &mangled] {
            assert_eq!(run(DECODE_WQE, input).success().objects(), requests(&RING), "{input}");
        }
    }
}

#[test]
fn entries_and_unwritten_blocks_are_named_by_offset() {
    let out = run(&["decode", "wqe"], HEXDUMP).success().out;
    let headlines: Vec<_> = out.lines().filter(|line| line.starts_with("line")).collect();
    let expected =
        ["0x40: nop", "0x80: cas", "0x100: send_imm", "0x180: 57 blocks of zeros", "0xfc0: write"];
    assert_eq!(headlines.len(), expected.len(), "{out}");
    for (headline, expected) in headlines.iter().zip(expected) {
        assert!(headline.starts_with(&format!("line 1, offset {expected}")), "{headline}");
    }
}

#[test]
fn dumps_and_lone_entries_can_follow_each_other() {
    let input = [XXD, XXD, &wqe_hex("faa8"), "\n", HEXDUMP, OD].concat();
    let expected = [&RING[..], &RING, &["faa8"], &RING, &RING].concat();
    assert_eq!(run(DECODE_WQE, input).success().objects(), requests(&expected));
}

#[test]
fn rows_of_other_widths_and_of_a_debugger_are_read() {
    let hex = RING.map(wqe_hex).concat();
    for input in [
        rows(&hex, 30, |_, bytes| bytes.concat()),
        rows(&hex, 24, |at, bytes| format!("{at:08x}: {}", bytes.join(" "))),
        rows(&hex, 8, |at, bytes| {
            format!("{:#x} <a::ring+{at}>:\t0x{}", at + 0x7010, bytes.join("\t0x"))
        }),
    ] {
        assert_eq!(run(DECODE_WQE, &input).success().objects(), requests(&RING), "{input}");
    }
}

#[test]
fn a_dump_of_cqes_gives_each() {
    let mut lines: Vec<_> = cqes().into_iter().map(|vector| vector.json).collect();
    lines.retain(|line| text(&line["bytes"]) != "00".repeat(64));
    let hex: String = lines.iter().map(|line| text(&line["bytes"])).collect();
    let input = rows(&hex, 16, |at, bytes| format!("{at:08x}: {}  cafe", bytes.concat()));
    let expected: Vec<_> = lines.iter().map(|line| line["completion"].clone()).collect();
    assert_eq!(run(DECODE_CQE, input).success().objects(), expected);
}

#[test]
fn a_star_repeats_a_row_that_is_not_zero() {
    let input = format!("00000000: {}\n*\n000000c0\n", wqe_hex("nop"));
    assert_eq!(run(DECODE_WQE, input).success().objects(), requests(&["nop"; 3]));
}

#[test]
fn a_lost_row_or_a_bad_entry_is_named_and_spares_the_rest() {
    let hex = [wqe_hex("nop"), wqe_hex("nop"), "ff".repeat(64), wqe_hex("cas8")].concat();
    let input = rows(&hex, 16, |at, bytes| match at {
        0x50 => String::new(),
        _ => format!("{at:08x}: {}", bytes.concat()),
    });
    let outcome = run(DECODE_WQE, input);
    assert_eq!((outcome.code, outcome.objects()), (Some(1), requests(&["nop", "cas8"])));
    for expected in [
        "line 1, offset 0x40: the dump ends 16 bytes into a block",
        "line 7: the offset is 0x60, but the rows before end at 0x50",
        "line 7, offset 0x80: opcode 0xff is unknown",
    ] {
        assert!(outcome.err.contains(expected), "{expected}\n{}", outcome.err);
    }
}

#[test]
fn a_star_with_no_start_no_end_or_too_far_an_end_is_refused() {
    assert_refused(DECODE_WQE, "*", "none is before it");
    let zeros = format!("00000000: {}\n*\n", "00".repeat(64));
    for (end, expected) in [
        ("", "line 2: no offset says where"),
        ("00000000", "line 2: no offset says where"),
        ("ffffffffffffffc0", "line 3: the dump is longer than 67108864 bytes"),
        ("00000101", "line 3: the offset is 0x101"),
    ] {
        let Outcome { code, err, .. } = run(DECODE_WQE, zeros.clone() + end);
        assert!(code == Some(1) && err.contains(expected), "{expected}\n{err}");
    }
}

#[test]
fn dumps_of_words_are_refused() {
    for row in [
        "00000000: 64636261 68676665 00000000 00000000  abcdefgh........",
        "0x7000:\t0x0000110080220000\t0x0000000000000000",
        "0000000 0000 8022 1100 0000 0000 0000 0000 0000",
    ] {
        assert_refused(DECODE_WQE, row, "dump bytes");
    }
}

#[test]
fn one_rows_text_settles_the_order_of_a_whole_dump_and_without_any_it_is_refused() {
    let dump = |hex: &str, swaps: bool, has_text: bool| {
        rows(hex, 16, |at, mut bytes| {
            let shown = bytes.iter().map(|byte| match u8::from_str_radix(byte, 16).unwrap() {
                byte @ b' '..=b'~' => char::from(byte),
                _ => '.',
            });
            let text: String = shown.filter(|_| has_text).collect();
            bytes.chunks_mut(4).filter(|_| swaps).for_each(<[_]>::reverse);
            let groups: Vec<_> = bytes.chunks(4).map(<[_]>::concat).collect();
            format!("{at:08x}: {}  {text}", groups.join(" "))
        })
    };
    let (ring, unprintable) = (RING.map(wqe_hex).concat(), "04000000".repeat(16));
    assert_eq!(run(DECODE_WQE, dump(&ring, false, true)).success().objects(), requests(&RING));
    for (input, cause) in [
        (dump(&ring, true, true), "shows words"),
        (dump(&(unprintable.clone() + &ring), true, true), "shows words"),
        (dump(&ring, true, false), "no row's text shows"),
        (dump(&unprintable, true, true), "no row's text shows"),
    ] {
        let Outcome { code, out, err } = run(DECODE_WQE, &input);
        assert!(code == Some(1) && out.is_empty() && err.contains(cause), "{input}\n{out}{err}");
    }
}
