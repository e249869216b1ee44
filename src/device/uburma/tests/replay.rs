//! A kernel that accepts only what the vendor's libraries sent, and answers as they were answered.
//!
//! Calls that the vendor has no use for pass unchecked: `fcntl`, `eventfd`, `epoll`, and sysfs,
//! which holds the recorded files.
#![allow(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;
use std::{io, slice, thread};

use parking_lot::Mutex;
use serde_json::Value;

use super::PATIENCE;
use crate::device::uburma::fake::{self, int, recorded_sysfs, recorded_trace};
use crate::device::uburma::kernel::{Kernel, Linux};
use crate::mapping::Mapping;

#[derive(Default)]
struct Script {
    due: VecDeque<Value>,
    /// What each name of a descriptor, a mapping or a cookie stands for.
    symbols: HashMap<String, u64>,
    maps: HashMap<String, Mapping>,
}

#[derive(Clone, Default)]
pub(super) struct Replay(Arc<Mutex<Script>>);

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| u64::from_str_radix(&text(value)[2..], 16).unwrap())
}

/// Recorded bytes, with the zeroes that were dropped from their end.
fn bytes(record: &Value, len: usize) -> Vec<u8> {
    let mut bytes = hex::decode(text(&record["hex"])).unwrap();
    bytes.resize(len, 0);
    bytes
}

/// `name+0x40` as its two parts.
fn split(place: &str) -> (&str, u64) {
    place.split_once('+').map_or((place, 0), |(name, offset)| (name, number(&offset.into())))
}

/// # Safety
///
/// The driver must have passed the bytes to the call that is being answered.
unsafe fn passed<'a>(addr: u64, len: u64) -> &'a mut [u8] {
    // SAFETY: the caller's promise.
    unsafe {
        slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(addr as usize), len as usize)
    }
}

impl Script {
    /// The next record, which must be an `op`. The stores before it must have happened.
    #[track_caller]
    fn next(&mut self, op: &str) -> Value {
        self.check_stores();
        let record = self.due.pop_front().unwrap_or_else(|| panic!("an {op} too many"));
        assert_eq!(record["op"], op, "{record}");
        record
    }

    fn check_stores(&mut self) {
        while self.due.front().is_some_and(|record| record["op"] == "store") {
            let store = self.due.pop_front().unwrap();
            let ((map, offset), len) = (split(text(&store["at"])), text(&store["hex"]).len() / 2);
            let found = self.maps[map].bytes().range(offset as usize, len).unwrap().to_vec();
            assert_eq!(hex::encode(found), store["hex"], "{store}");
        }
    }

    /// Checks a value against a symbol. A cookie is whatever it first was.
    fn check(&mut self, symbol: &Value, value: u64) {
        let (name, offset) = split(text(symbol));
        if name.contains("cookie:") {
            self.symbols.entry(name.into()).or_insert(value);
        }
        assert_eq!(value, self.symbols[name] + offset, "{symbol}");
    }

    fn check_blob(&mut self, expected: &Value, descriptor: &[u8]) {
        let [addr, len, out_addr, out_len] = [0, 8, 16, 24].map(|at| int(&descriptor[at..][..8]));
        assert_eq!((out_len, out_addr != 0), (number(&expected["out_len"]), out_len != 0));
        let blob = &expected["in"];
        if blob.is_null() {
            return assert_eq!([addr, len], [0, 0]);
        }
        // SAFETY: the descriptor was passed.
        let mut found = unsafe { passed(addr, len) }.to_vec();
        for (offset, symbol) in blob["sym"].as_object().into_iter().flatten() {
            let field = &mut found[offset.parse().unwrap()..][..8];
            self.check(symbol, int(field));
            field.fill(0);
        }
        assert_eq!(hex::encode(found), blob["hex"]);
    }

    fn command(&mut self, record: &Value, header: &[u8]) {
        let (name, len) = (&record["name"], int(&header[4..8]));
        assert_eq!([int(&header[..4]), len], [&record["command"], &record["args_len"]].map(number));
        // SAFETY: the header was passed. So were the addresses below, which all come from it.
        let view = |addr, len| unsafe { passed(addr, len) };
        let sent: HashMap<_, _> =
            view(int(&header[8..]), len).chunks(16).map(|raw| (u64::from(raw[0]), raw)).collect();
        let (mut blobs, reply) = (None, &record["fake_reply"]);
        for expected in record["attrs"].as_array().unwrap() {
            let [kind, size, count, stride] =
                ["type", "size", "el_num", "el_size"].map(|key| number(&expected[key]));
            let (raw, what) = (sent[&kind], format!("{name} {expected}"));
            let (shape, addr) = ([&raw[1..2], &raw[2..4], &raw[4..8]].map(int), int(&raw[8..]));
            assert_eq!(shape, [0, size, count | stride << 12], "{what}");
            if expected["name"] == "udata" {
                assert_eq!(*blobs.get_or_insert(addr), addr, "{what}");
            }
            match (kind, expected.get("sym")) {
                (128.., _) => {}
                _ if expected["name"] == "udata" => self.check_blob(expected, view(addr, size)),
                (_, Some(symbol)) => self.check(symbol, int(view(addr, size))),
                (_, None) => assert_eq!(view(addr, size), bytes(expected, size as usize), "{what}"),
            }
            let mut replies = reply["attrs"].as_array().unwrap().iter();
            if let Some(answer) = replies.find(|answer| answer["type"] == kind) {
                let answer = self.answer(answer, (size * count) as usize);
                for (index, element) in (0..).zip(answer.chunks(size as usize)) {
                    view(addr + index * stride, size).copy_from_slice(element);
                }
            }
        }
        if let Some(answer) = reply.get("udata_out") {
            let (addr, len) = (int(view(blobs.unwrap() + 16, 8)), number(&answer["len"]));
            view(addr, len).copy_from_slice(&bytes(answer, len as usize));
        }
    }

    fn answer(&mut self, record: &Value, len: usize) -> Vec<u8> {
        let Some(symbol) = record.get("sym") else { return bytes(record, len) };
        let new_fd = || Linux.counter().unwrap().into_raw_fd().cast_unsigned().into();
        let value = self.symbols.entry(text(symbol).into()).or_insert_with(new_fd);
        value.to_le_bytes().into_iter().chain(std::iter::repeat(0)).take(len).collect()
    }
}

fn raw(fd: &impl AsRawFd) -> u64 {
    fd.as_raw_fd().cast_unsigned().into()
}

struct Unmap(Replay, String);

impl Drop for Unmap {
    fn drop(&mut self) {
        if !thread::panicking() {
            assert_eq!(self.0.0.lock().next("munmap")["map"], self.1);
        }
    }
}

impl Replay {
    /// Runs `f`, which must do exactly what the recorded `calls` did.
    #[track_caller]
    pub(super) fn during<T>(&self, calls: &[u64], f: impl FnOnce() -> T) -> T {
        let is_checked = |op: &str| !["call", "opendir", "sysfs_read"].contains(&op);
        let due: VecDeque<_> = calls
            .iter()
            .flat_map(|&call| recorded_trace().filter(move |record| record["call"] == call))
            .filter(|record| is_checked(text(&record["op"])))
            .collect();
        assert!(!due.is_empty());
        let rings = due.iter().filter(|record| record["op"] == "plb_ring").count();
        self.0.lock().due = due;
        let result = thread::scope(|scope| {
            scope.spawn(|| (0..rings).for_each(|_| self.serve_ring()));
            f()
        });
        let mut script = self.0.lock();
        script.check_stores();
        assert_eq!(script.due.front(), None, "this was not done");
        result
    }

    pub(super) fn symbol(&self, name: &str) -> u64 {
        self.0.lock().symbols[name]
    }

    /// Waits for new commands in the one invalidation ring, checks them, and completes their sync.
    fn serve_ring(&self) {
        let rings = self.0.lock().maps["plbq0"].clone();
        let index = |offset: usize| rings.bytes().atomic::<AtomicU16>(8192 + offset).unwrap();
        let start = Instant::now();
        while index(0).load(Acquire) == index(4).load(Acquire) {
            assert!(start.elapsed() < PATIENCE);
            thread::yield_now();
        }
        let record = self.0.lock().next("plb_ring");
        let (first, pi) = (number(&record["first_slot"]) as usize, index(0).load(Acquire));
        assert_eq!(record["cmd_pi"], pi);
        let commands = rings.bytes().range(16 * first, 16 * (usize::from(pi) - first)).unwrap();
        let commands: Vec<_> = commands.to_vec().chunks(16).map(hex::encode).collect();
        assert_eq!(record["cmds"], Value::from(commands));
        let done = number(&record["fake_reply"]["cpl_pi"]) as u16;
        let completion = (u32::from(pi - 1) << 16 | 1).to_le_bytes();
        rings.bytes().write(4096 + 4 * usize::from(done - 1), &completion).unwrap();
        index(4).store(pi, Release);
        index(8).store(done, Release);
    }

    fn mapping(&self, fd: Option<u64>, offset: u64, len: usize, at: Option<u64>) -> Mapping {
        let mut script = self.0.lock();
        let record = script.next("mmap");
        assert_eq!(fd, record["fd"].as_str().map(|name| script.symbols[name]), "{record}");
        let expected = ["offset", "len", "hint"].map(|key| number(&record[key]));
        assert_eq!([offset, len as u64, at.unwrap_or(0)], expected, "{record}");
        let (name, memory) = (text(&record["map"]).to_owned(), Mapping::anonymous(len).unwrap());
        let bytes = NonNull::new(memory.bytes().as_ptr()).unwrap();
        script.symbols.insert(name.clone(), memory.addr());
        script.maps.insert(name.clone(), memory);
        // SAFETY: the script keeps the memory, and the owner keeps the script.
        unsafe { Mapping::from_raw(bytes, Unmap(self.clone(), name)) }
    }
}

impl Kernel for Replay {
    fn page_size(&self) -> usize {
        4096
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        fake::list(&recorded_sysfs(), directory)
    }

    fn read(&self, path: &str) -> io::Result<String> {
        fake::read(&recorded_sysfs(), path)
    }

    fn open(&self, path: &str) -> io::Result<OwnedFd> {
        let (mut script, fd) = (self.0.lock(), Linux.counter()?);
        let record = script.next("open");
        assert_eq!(record["path"], path);
        script.symbols.insert(text(&record["fd"]).into(), raw(&fd));
        Ok(fd)
    }

    fn close(&self, fd: OwnedFd) {
        let mut script = self.0.lock();
        let known = script.symbols.iter().find(|it| it.0.contains("_fd") && *it.1 == raw(&fd));
        if let Some(name) = known.map(|(name, _)| name.clone()).filter(|_| !thread::panicking()) {
            assert_eq!(script.next("close")["fd"], name);
            script.symbols.remove(&name);
        }
    }

    unsafe fn ioctl(&self, fd: BorrowedFd<'_>, request: u32, argument: *mut u8) -> io::Result<()> {
        if thread::panicking() {
            return Err(io::ErrorKind::Other.into());
        }
        let mut script = self.0.lock();
        let record = script.next("ioctl");
        script.check(&record["fd"], raw(&fd));
        assert_eq!(u64::from(request), number(&record["request"]));
        let is_command = record.get("attrs").is_some();
        // SAFETY: the caller's promise.
        let argument =
            unsafe { slice::from_raw_parts_mut(argument, if is_command { 16 } else { 128 }) };
        if is_command {
            script.command(&record, argument);
        } else {
            assert_eq!(argument, bytes(&record["arg"], 128), "{record}");
            let answers = record["fake_reply"].get("arg").into_iter();
            answers.for_each(|answer| argument.copy_from_slice(&bytes(answer, 128)));
        }
        Ok(())
    }

    fn map(
        &self,
        fd: BorrowedFd<'_>,
        offset: u64,
        len: usize,
        at: Option<u64>,
    ) -> io::Result<Mapping> {
        Ok(self.mapping(Some(raw(&fd)), offset, len, at))
    }

    fn map_anonymous(&self, len: usize) -> io::Result<Mapping> {
        Ok(self.mapping(None, 0, len, None))
    }

    fn keep_from_children(&self, pages: Mapping) -> io::Result<Mapping> {
        let mut script = self.0.lock();
        let record = script.next("madvise");
        script.check(&record["map"], pages.addr());
        assert_eq!(record["len"], pages.len());
        Ok(pages)
    }

    fn set_nonblocking(&self, fd: BorrowedFd<'_>) -> io::Result<()> {
        Linux.set_nonblocking(fd)
    }

    fn counter(&self) -> io::Result<OwnedFd> {
        Linux.counter()
    }

    fn any_of(&self, fds: &[BorrowedFd<'_>]) -> io::Result<OwnedFd> {
        Linux.any_of(fds)
    }
}
