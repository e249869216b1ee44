//! `udma encode` and `udma decode`, run as a user runs them.

mod dumps;
#[path = "../support/mod.rs"]
mod support;
mod warnings;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use support::vectors::{WQE_JSONL, cqe, cqes, text, wqe, wqes};

const ENCODE: &[&str] = &["encode"];
const DECODE_WQE: &[&str] = &["decode", "wqe", "--json"];
const DECODE_CQE: &[&str] = &["decode", "cqe", "--json"];

struct Outcome {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Outcome {
    fn objects(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn success(self) -> Self {
        assert_eq!((self.code, self.err.as_str()), (Some(0), ""));
        self
    }
}

fn spawn(args: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_udma"));
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().unwrap()
}

fn finish(mut child: Child, mut input: impl Read + Send) -> Outcome {
    let mut stdin = child.stdin.take().unwrap();
    let output = thread::scope(|scope| {
        // The command may end before it has read everything.
        scope.spawn(move || io::copy(&mut input, &mut stdin));
        child.wait_with_output().unwrap()
    });
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { code: output.status.code(), out, err }
}

fn run(args: &[&str], input: impl AsRef<[u8]>) -> Outcome {
    finish(spawn(args), input.as_ref())
}

/// Checks that the one line `input` gives no result, and one message that holds `expected`.
#[track_caller]
fn assert_refused(args: &[&str], input: &str, expected: &str) {
    let Outcome { code, out, err } = run(args, input);
    assert_eq!((code, out.as_str(), err.lines().count()), (Some(1), "", 1), "{input}\n{err}");
    assert!(err.starts_with("udma: line 1: ") && err.contains(expected), "{expected}\n{err}");
}

fn wqe_hex(name: &str) -> String {
    text(&wqe(name).json["bytes"]).into()
}

fn hex_lines(lines: &[Value]) -> String {
    lines.iter().flat_map(|line| [text(&line["bytes"]), "\n"]).collect()
}

fn encoded(line: &Value) -> Value {
    json!({"bytes": line["bytes"], "blocks": line["blocks"], "doorbell": line["doorbell"]})
}

/// The vector named `name`, with the key at `path` in its request set to `value` or removed.
fn edited(name: &str, path: &str, value: Option<Value>) -> String {
    let mut line = wqe(name).json;
    let (parent, key) = path.rsplit_once('/').unwrap();
    let object = line["request"].pointer_mut(parent).unwrap().as_object_mut().unwrap();
    match value {
        Some(value) => object.insert(key.into(), value),
        None => object.remove(key),
    };
    line.to_string()
}

/// The path of each key in `value`, at any depth.
fn key_paths(value: &Value) -> Vec<String> {
    let under = |key: &str, value| -> Vec<_> {
        key_paths(value).iter().map(|path| format!("/{key}{path}")).collect()
    };
    match value {
        Value::Object(keys) => keys
            .iter()
            .flat_map(|(key, value)| under(key, value).into_iter().chain([format!("/{key}")]))
            .collect(),
        Value::Array(items) => under("0", &items[0]),
        _ => Vec::new(),
    }
}

/// Between them, these have every key but `reduce`, which is optional.
const SAMPLES: [&str; 10] = [
    "send_imm_inline17",
    "send_inv_sge1",
    "write_sge1",
    "write_imm_sge1",
    "write_notify_sge1",
    "read_sge1",
    "cas8",
    "faa8",
    "nop",
    "write_atomic_add_sge1",
];

#[test]
fn every_wqe_vector_encodes_from_a_file_or_from_standard_input() {
    let expected: Vec<_> = wqes().iter().map(|vector| encoded(&vector.json)).collect();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/vectors/wqe.jsonl");
    assert_eq!(run(&["encode", path], "").success().objects(), expected);
    assert_eq!(run(ENCODE, WQE_JSONL).success().objects(), expected);
}

#[test]
fn every_wqe_vector_decodes() {
    let lines: Vec<_> = wqes().into_iter().map(|vector| vector.json).collect();
    let expected: Vec<_> = lines.iter().map(|line| line["request"].clone()).collect();
    assert_eq!(run(DECODE_WQE, hex_lines(&lines)).success().objects(), expected);
}

#[test]
fn every_cqe_vector_decodes_even_with_an_invalid_status() {
    let lines: Vec<_> = cqes().into_iter().map(|vector| vector.json).collect();
    let expected: Vec<_> = lines.iter().map(|line| line["completion"].clone()).collect();
    assert_eq!(run(DECODE_CQE, hex_lines(&lines)).success().objects(), expected);
}

#[test]
fn a_wqe_is_laid_out_for_reading() {
    let expected = "\
line 2: faa (0x0b), 2 blocks, owner 0
  op              faa
  flags           order=strong comp_order=true fence=false solicited=true cqe=false
  target          eid=3ed9:d7df:8347:65d1:25aa:e466:684e:2a34 tpn=14987810 jetty_type=jetty \
hint=0 id=690321 token=none
  remote_addr     0x9fe532b3a6ecec54
  sges[0]         addr=0x339c74e3d9476abc len=4
  operands        add=0x6bda73bc
";
    assert_eq!(
        run(&["decode", "wqe"], format!("\n{}", wqe_hex("098_faa4"))).success().out,
        expected
    );
}

#[test]
fn a_cqe_is_laid_out_for_reading_under_its_likely_cause() {
    let lines = ["send_rnr_retry_exceeded", "flush_done", "invalid_2_5"].map(|name| cqe(name).json);
    let out = run(&["decode", "cqe"], hex_lines(&lines)).success().out;
    for expected in [
        "line 1: rnr_retry_exceeded (the peer posted no receive in time)\n",
        "\n  entry_idx       46140\n",
        "\nline 2: flush_done",
        "\nline 3: invalid_status (the device wrote the undefined pair 2, 5)\n",
    ] {
        assert!(out.contains(expected), "{expected}\n{out}");
    }
}

#[test]
fn opcodes_without_a_layout_decode_by_name_and_do_not_encode() {
    for (code, name) in [("08", "swap"), ("09", "store"), ("0a", "load")] {
        let mut hex = wqe_hex("cas8");
        hex.replace_range(10..12, code);
        let mut expected = wqe("cas8").json["request"].take();
        expected["op"] = name.into();
        expected.as_object_mut().unwrap().retain(|key, _| key != "sges" && key != "operands");
        let decoded = run(DECODE_WQE, format!("{hex}\n{}", &hex[..128])).success().objects();
        assert_eq!(decoded, [expected.clone(), expected.clone()]);

        let line = json!({"ring": {"depth": 64, "pi": 0}, "request": expected});
        assert_refused(ENCODE, &line.to_string(), &format!("{name} has no published layout"));
    }
}

#[test]
fn each_missing_key_is_named() {
    for name in SAMPLES {
        for path in key_paths(&wqe(name).json["request"]) {
            let key = path.rsplit('/').next().unwrap();
            assert_refused(ENCODE, &edited(name, &path, None), &format!("`{key}`"));
        }
    }
}

#[test]
fn an_unknown_key_is_named_at_any_depth() {
    for name in SAMPLES.into_iter().chain(["reduce"]) {
        let paths = key_paths(&wqe(name).json["request"]);
        let mut objects: Vec<_> =
            paths.iter().map(|path| path.rsplit_once('/').unwrap().0).collect();
        objects.dedup();
        for object in objects {
            let line = edited(name, &format!("{object}/typo"), Some(json!(0)));
            assert_refused(ENCODE, &line, "unknown field `typo`");
        }
    }
}

#[test]
fn each_key_of_another_opcode_is_named() {
    let requests = SAMPLES.map(|name| wqe(name).json["request"].take());
    let all: serde_json::Map<_, _> =
        requests.iter().flat_map(|request| request.as_object().unwrap().clone()).collect();
    for (name, request) in SAMPLES.into_iter().zip(&requests) {
        for (key, value) in all.iter().filter(|(key, _)| request.get(key).is_none()) {
            let line = edited(name, &format!("/{key}"), Some(value.clone()));
            assert_refused(ENCODE, &line, &format!("`{key}`"));
        }
    }
}

#[test]
fn bad_values_are_named() {
    for (name, path, value, expected) in [
        ("write_sge1", "/op", json!("put"), "request.op: \"put\" is unknown; use one of send, "),
        ("write_sge1", "/imm", json!(null), "request.imm: invalid type: null"),
        ("write_sge1", "/target/id", json!(1 << 20), "request.target.id: id 0x100000 does not fit"),
        ("write_sge1", "/target/tpn", json!(1 << 24), "tpn 0x1000000 does not fit its 24-bit"),
        ("write_sge1", "/target/hint", json!(256), "request.target.hint: invalid value"),
        ("write_sge1", "/target/token", json!(1_u64 << 32), "request.target.token: invalid value"),
        ("write_sge1", "/target/eid", json!("1:2"), "\"1:2\" is not an EID"),
        ("write_sge1", "/sges/0/len", json!((1_u64 << 32) + 8), "request.sges[0].len: invalid"),
        ("write_sge1", "/sges/0/token_id", json!(1), "unknown field `token_id`"),
        ("write_sge1", "/remote_addr", json!("0x10000000000000000"), "is not a 64-bit number"),
        ("write_sge1", "/remote_addr", json!("4096"), "write 0x and up to 16 hex digits"),
        ("write_inline16", "/inline", json!("abc"), "odd number of hex digits"),
        ("write_inline16", "/inline", json!("00".repeat(209)), "209 inline bytes"),
        ("send_inv_sge1", "/invalidate/token", json!(null), "request.invalidate.token"),
        ("cas4", "/operands/swap", json!("0x100000000"), "does not fit its 32-bit field"),
        ("cas4", "/operands/add", json!("0x1"), "exactly the keys `swap` and `compare`"),
        ("faa8", "/operands/swap", json!("0x1"), "exactly the key `add`"),
        ("nop", "/reduce", json!({"type": "i8", "op": "add"}), "nop cannot reduce"),
    ] {
        assert_refused(ENCODE, &edited(name, path, Some(value)), expected);
    }
}

#[test]
fn a_line_is_one_object_with_a_valid_ring() {
    let mut line = wqe("nop").json;
    assert_refused(ENCODE, &format!("{line}{line}"), "trailing characters at column");
    assert_refused(ENCODE, &json!({"request": line["request"]}).to_string(), "`ring`");
    assert_refused(ENCODE, "{", "put one whole JSON object on each line");
    assert_refused(ENCODE, &format!("{line}\r{line}\r"), "lone CR");
    line["ring"]["depth"] = 100.into();
    assert_refused(ENCODE, &line.to_string(), "depth 100 is invalid");
}

#[test]
fn a_message_does_not_pass_control_characters_on() {
    let line = edited("nop", "/\u{1b}[2J\n", Some(json!(0)));
    assert_refused(ENCODE, &line, "unknown field `\u{fffd}[2J\u{fffd}`");
}

#[test]
fn pasted_hex_reads_as_clean_hex() {
    let hex = wqe_hex("write_sge2");
    let grouped = |digits, prefix: &str, separator| {
        let groups =
            (0..hex.len()).step_by(digits).map(|at| [prefix, &hex[at..][..digits]].concat());
        groups.collect::<Vec<_>>().join(separator)
    };
    let forms = [
        format!("\u{feff}{hex}\r\n\r\n"),
        format!(" \t\n  0X{} \n", hex.to_uppercase()),
        grouped(2, "", " ") + "\n",
        grouped(2, "0x", ", ") + ",\n",
        grouped(16, "0x", "\t") + "\n",
        grouped(8, "", "\u{a0}"),
    ];
    let expected = vec![wqe("write_sge2").json["request"].take(); forms.len()];
    assert_eq!(run(DECODE_WQE, forms.concat()).success().objects(), expected);
}

#[test]
fn json_saved_on_windows_reads_as_clean_json() {
    let line = wqe("cas16").json;
    let outcome = run(ENCODE, format!("\u{feff}{line}\r\n\r\n{line}\r\n")).success();
    assert_eq!(outcome.objects(), [encoded(&line), encoded(&line)]);
}

#[test]
fn bad_hex_and_wrong_lengths_are_named() {
    let (one, two) = (wqe_hex("write_sge1"), wqe_hex("write_sge2"));
    for (args, input, expected) in [
        (DECODE_WQE, "00é0", "'é' is not a hex digit"),
        (DECODE_WQE, "0x1 0x2", "odd number of hex digits"),
        (DECODE_WQE, "0x", "the line has 0 bytes"),
        (DECODE_WQE, &one[..126], "the line has 63 bytes"),
        (DECODE_WQE, &one.repeat(5), "the line has 320 bytes"),
        (DECODE_WQE, &two[..128], "2 blocks long but 1"),
        (DECODE_WQE, &one.repeat(2), "the line has 2 blocks, but this write has 1"),
        (DECODE_WQE, &"ff".repeat(64), "opcode 0xff is unknown"),
        (DECODE_CQE, &two, "a CQE is 64 bytes, but the line has 128"),
        (DECODE_CQE, &format!("41{}", "00".repeat(63)), "receive opcode 4 is unknown"),
    ] {
        assert_refused(args, input, expected);
    }
}

#[test]
fn bad_lines_are_numbered_and_the_others_are_handled() {
    let good = wqe_hex("nop") + "\n";
    let before = [good.as_bytes(), b"\nzz\n\xff\xfe\n"].concat();
    let after = format!("\n{good}zz");
    let input = before.chain(io::repeat(b'0').take(1 << 20)).chain(after.as_bytes());
    let outcome = finish(spawn(DECODE_WQE), input);
    assert_eq!(outcome.code, Some(1));
    assert_eq!(outcome.objects(), vec![wqe("nop").json["request"].take(); 2]);
    let expected = [(3, "hex digit"), (4, "UTF-8"), (5, "longer than 65536"), (7, "hex digit")];
    assert_eq!(outcome.err.lines().count(), expected.len());
    for (message, (number, cause)) in outcome.err.lines().zip(expected) {
        assert!(message.starts_with(&format!("udma: line {number}: ")), "{message}");
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn the_line_limit_is_exact_and_spares_the_next_line() {
    let hex = wqe_hex("nop");
    let padded = |len: usize| hex.clone() + &" ".repeat(len - hex.len()) + "\n";
    let outcome = run(DECODE_WQE, [65536, 65537, 128].map(padded).concat());
    assert_eq!((outcome.objects().len(), outcome.err.lines().count()), (2, 1));
    assert!(outcome.err.starts_with("udma: line 2: the line is longer"), "{}", outcome.err);
}

/// The first line of `pipe`. The deadline only turns a hang into a failure.
fn first_line(pipe: impl Read + Send + 'static) -> String {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(BufReader::new(pipe).lines().next()));
    receiver.recv_timeout(Duration::from_secs(60)).unwrap().unwrap().unwrap()
}

#[test]
fn a_result_comes_out_while_the_next_line_is_unfinished() {
    let mut child = spawn(DECODE_WQE);
    let input = wqe_hex("nop") + "\n\n00";
    child.stdin.as_ref().unwrap().write_all(input.as_bytes()).unwrap();
    let result: Value = serde_json::from_str(&first_line(child.stdout.take().unwrap())).unwrap();
    assert_eq!(result, wqe("nop").json["request"]);
    child.wait().unwrap();
}

#[test]
fn a_long_line_is_refused_before_it_ends() {
    let mut child = spawn(DECODE_WQE);
    child.stdin.as_ref().unwrap().write_all(&vec![b'0'; 70_000]).unwrap();
    assert!(first_line(child.stderr.take().unwrap()).contains("longer than 65536 bytes"));
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

#[test]
fn a_closed_output_ends_the_command_quietly() {
    let mut child = spawn(ENCODE);
    drop(child.stdout.take());
    finish(child, WQE_JSONL.repeat(4).as_bytes()).success();
}

#[test]
fn an_unreadable_file_is_named() {
    for path in ["no-such-file.jsonl", env!("CARGO_MANIFEST_DIR")] {
        let Outcome { code, err, .. } = run(&["encode", path], "");
        assert_eq!(code, Some(1));
        assert!(err.starts_with(&format!("udma: cannot read {path}: ")), "{err}");
    }
}
