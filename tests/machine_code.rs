//! The barriers and doorbell stores in the aarch64 release code of post and poll.
//!
//! No emulator shows a missing barrier or a store of the wrong width, so this program reads its own
//! disassembly. `.ci/aarch64` runs it.
#![cfg(target_arch = "aarch64")]

use std::collections::{BTreeMap, BTreeSet};
use std::hint::black_box;
use std::process::Command;
use std::sync::LazyLock;

use udma::{Buffer, Completion, QueuePair, RemoteSegment, Result, Wake, Work};

#[inline(never)]
fn post(queue: &mut QueuePair, data: Buffer, to: &RemoteSegment) -> bool {
    queue.post(Work::put(data, to.at(0))).is_ok()
}

#[inline(never)]
fn post_batch(queue: &mut QueuePair, words: &[[u8; 8]], to: &RemoteSegment) -> bool {
    let mut batch = queue.batch();
    words.iter().all(|word| batch.post(Work::put(word, to.at(0))).is_ok())
}

#[inline(never)]
fn post_receive(queue: &mut QueuePair, room: Buffer) -> bool {
    queue.post_receive(0, room).is_ok()
}

#[inline(never)]
fn poll(queue: &mut QueuePair, sum: &mut u64) -> Result<usize> {
    queue.poll(32, |completion| *sum += completion.id)
}

#[inline(never)]
fn poll_one(queue: &mut QueuePair) -> Result<Option<Completion>> {
    queue.poll_one()
}

#[inline(never)]
fn poll_message(queue: &mut QueuePair) -> bool {
    queue.poll_message().is_ok_and(|message| message.is_some())
}

#[inline(never)]
fn arm(queue: &mut QueuePair) -> Result<bool> {
    queue.arm(Wake::Any)
}

/// A function's instructions by address, each with single spaces.
type Function = BTreeMap<u64, String>;

/// Every function of this program, by name and address.
static PROGRAM: LazyLock<Vec<(String, Function)>> = LazyLock::new(|| {
    black_box([post as *const (), post_batch as _, post_receive as _, arm as _]);
    black_box([poll as *const (), poll_one as _, poll_message as _]);
    let mut objdump = Command::new("aarch64-linux-gnu-objdump");
    objdump.args(["--disassemble", "--demangle", "--no-show-raw-insn"]);
    let output = objdump.arg(std::env::current_exe().unwrap()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut functions: Vec<(String, Function)> = Vec::new();
    for line in String::from_utf8_lossy(&output.stdout).lines() {
        if let Some((_, name)) = line.strip_suffix(">:").and_then(|line| line.split_once(" <")) {
            functions.push((name.into(), Function::new()));
        } else if let Some((address, text)) = line.trim_start().split_once(":\t") {
            let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
            functions.last_mut().unwrap().1.insert(u64::from_str_radix(address, 16).unwrap(), text);
        }
    }
    functions
});

/// Where a branch or a call leads, if it says.
fn destination(instruction: &str) -> Option<u64> {
    let (operands, _symbol) = instruction.split_once(" <")?;
    let is_branch =
        ["b ", "b.", "bl ", "cb", "tb"].iter().any(|kind| instruction.starts_with(kind));
    u64::from_str_radix(operands.rsplit(' ').next()?, 16).ok().filter(|_| is_branch)
}

/// The function called `name` here, and those of the driver that it calls directly or not.
fn reachable(name: &str) -> Vec<&'static Function> {
    let root = PROGRAM.iter().find(|(found, _)| *found == format!("machine_code::{name}"));
    let mut found = vec![&root.unwrap_or_else(|| panic!("{name} is not in the program")).1];
    let mut unread: Vec<_> = PROGRAM.iter().filter(|(name, _)| name.contains("udma::")).collect();
    for index in 0.. {
        let Some(caller) = found.get(index) else { break };
        let called: Vec<_> = caller.values().filter_map(|text| destination(text)).collect();
        let is_called =
            |(_, code): &mut &(_, Function)| called.iter().any(|at| code.contains_key(at));
        found.extend(unread.extract_if(.., is_called).map(|(_, code)| code));
    }
    found
}

/// What an instruction does to the order or the contents of memory beyond the stack: a barrier as
/// it is, and a store or an acquiring load with the class of its register, `w` or `x`.
fn effect(instruction: &str) -> Option<String> {
    let (mnemonic, operands) = instruction.split_once(' ')?;
    let is_on_stack = operands.contains("[sp") || operands.contains("[x29");
    match mnemonic {
        "dmb" | "dsb" => Some(instruction.into()),
        "st1" => Some(format!("st1 {}", operands.split_once(", [")?.0)),
        "stur" if !is_on_stack => Some(format!("str {}", &operands[..1])),
        _ if (mnemonic.starts_with("st") || mnemonic.starts_with("lda")) && !is_on_stack => {
            Some(format!("{mnemonic} {}", &operands[..1]))
        }
        _ => None,
    }
}

/// The effects that `count` along every path from `start`, as far as the instruction that `ends` it,
/// a call or a return.
fn paths(
    code: &Function,
    start: u64,
    counts: impl Fn(&String) -> bool,
    ends: impl Fn(&[String], &str) -> bool,
) -> BTreeSet<String> {
    let (mut ended, mut seen) = (BTreeSet::new(), BTreeSet::new());
    let mut open = vec![(start, Vec::new())];
    while let Some((at, mut effects)) = open.pop() {
        if !seen.insert((at, effects.clone())) {
            continue;
        }
        let text = code.get(&at).map_or("ret", String::as_str);
        effects.extend(effect(text).filter(&counts));
        let mnemonic = text.split(' ').next().unwrap_or_default();
        let leaves = matches!(mnemonic, "ret" | "bl" | "blr" | "br" | "brk");
        // The length bounds a loop that has effects.
        if leaves || effects.len() > 8 || ends(&effects, text) {
            ended.insert(effects.join("; "));
            continue;
        }
        open.extend(destination(text).map(|to| (to, effects.clone())));
        if mnemonic != "b" {
            open.push((at + 4, effects));
        }
    }
    ended
}

/// Each instruction with the effect `wanted` that the function called `name` can reach.
fn places(name: &str, wanted: &str) -> Vec<(&'static Function, u64)> {
    let all = reachable(name).into_iter().flat_map(|code| code.keys().map(move |&at| (code, at)));
    all.filter(|(code, at)| effect(&code[at]).as_deref() == Some(wanted)).collect()
}

/// What follows each store barrier, up to the test for a hook that comes after every doorbell.
fn doorbells(name: &str) -> Vec<String> {
    let rung = |effects: &[String], text: &str| effects.len() > 1 && destination(text).is_some();
    let places = places(name, "dmb oshst").into_iter();
    let all: BTreeSet<_> = places.flat_map(|(code, at)| paths(code, at, |_| true, rung)).collect();
    all.into_iter().collect()
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs a release build")]
fn a_post_rings_with_a_store_barrier_and_then_32_bits_or_a_whole_block() {
    for name in ["post", "post_batch"] {
        assert_eq!(
            doorbells(name),
            ["dmb oshst; st1 {v0.2d-v3.2d}", "dmb oshst; st64b x", "dmb oshst; str w"],
            "{name}"
        );
    }
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs a release build")]
fn a_receive_is_announced_with_a_store_barrier_and_then_32_bits() {
    assert_eq!(doorbells("post_receive"), ["dmb oshst; stlr w"]);
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs a release build")]
fn arming_is_one_store_of_64_bits_and_a_full_barrier_before_the_next_look() {
    const ARMED: &str = "dmb oshst; str x; dmb osh; ldar x";
    let mut all = BTreeSet::new();
    for (code, at) in places("arm", "dmb oshst") {
        all.extend(paths(code, at, |_| true, |effects, _| effects.len() == 4));
    }
    // The other barriers are those of a post. The shorter path leaves through the hook.
    all.retain(|path| path.starts_with("dmb oshst; str x"));
    assert_eq!(all, ["dmb oshst; str x", ARMED].map(String::from).into());
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs a release build")]
fn a_poll_has_a_load_barrier_after_the_owner_bit_and_another_before_its_32_bit_record() {
    const TAKEN: &str = "ldar x; dmb oshld; dmb oshld; stlr w";
    /// A run that ends at an entry which is not new, and gives back those before it.
    const NOT_NEW: &str = "ldar x; dmb oshld; stlr w";
    let orders =
        |effect: &String| ["dmb osh", "lda", "stl"].iter().any(|kind| effect.starts_with(kind));
    let ends = |effects: &[String], _: &str| {
        effects.len() > 1 && effects.last().is_some_and(|last| !last.starts_with("dmb"))
    };
    for name in ["poll", "poll_one", "poll_message"] {
        let mut takers = 0;
        for (code, at) in places(name, "ldar x") {
            let mut recorded = paths(code, at, orders, ends);
            recorded.retain(|path| path.contains("stl"));
            if !recorded.is_empty() {
                recorded.remove(NOT_NEW);
                assert_eq!(recorded, [TAKEN.into()].into(), "{name}, from {at:#x}");
                takers += 1;
            }
        }
        assert_ne!(takers, 0, "{name} takes no CQE");
    }
}
