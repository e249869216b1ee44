//! A kernel with UDMA devices, for tests: as strict as the real one's sources, and stricter.
//!
//! It shares no table of commands, blob layout or constant with the driver. Its devices see only
//! rings, doorbells and permission entries, and the software device carries out their WQEs.
//!
//! | Module | Job |
//! |---|---|
//! | `parser` | The rules for a command's attributes |
//! | `commands`, `diagnosis`, `memory`, `ummu` | What commands, mappings and permissions do |
//! | `engine` | From doorbells to the software device, and back to CQEs and events |
#![allow(unsafe_code)]

mod commands;
mod diagnosis;
mod engine;
mod memory;
mod parser;
mod ummu;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use parking_lot::{Mutex, MutexGuard};

use self::commands::Objects;
use self::memory::Region;
pub(super) use self::parser::int;
use self::ummu::Tid;
use super::host::Host;
use super::kernel::{Kernel, Linux};
use super::{Revision, Uburma};
use crate::device::soft::{Config, Schedule, Soft};
use crate::doorbell::Hook;
use crate::mapping::Mapping;
use crate::sqe::{Eid, Id};
use crate::{Device, Result};

type Answer<T = ()> = std::result::Result<T, Errno>;

/// The recorded sysfs tree of `udma0`, by path within the class.
pub(super) fn recorded_sysfs() -> BTreeMap<String, String> {
    serde_json::from_str(include_str!("../../../../tests/vectors/uburma-sysfs.json")).unwrap()
}

/// The records of the vendor's system calls.
pub(super) fn recorded_trace() -> impl Iterator<Item = serde_json::Value> {
    let lines = include_str!("../../../../tests/vectors/uburma-trace.jsonl").lines();
    lines.map(|line| serde_json::from_str(line).unwrap())
}

/// Reads a sysfs tree: the names in a directory.
pub(super) fn list(sysfs: &BTreeMap<String, String>, directory: &str) -> io::Result<Vec<String>> {
    let directory = format!("{directory}/");
    let prefix = directory.strip_prefix("/sys/class/ubcore/").unwrap();
    let mut names: Vec<String> = sysfs
        .keys()
        .filter_map(|path| Some(path.strip_prefix(prefix)?.split('/').next()?.into()))
        .collect();
    names.dedup();
    if names.is_empty() { Err(Errno::ENOENT.into()) } else { Ok(names) }
}

/// Reads a sysfs tree: a file.
pub(super) fn read(sysfs: &BTreeMap<String, String>, path: &str) -> io::Result<String> {
    let found = sysfs.get(path.strip_prefix("/sys/class/ubcore/").unwrap());
    Ok(found.ok_or(Errno::ENOENT)?.clone())
}

/// The host to pretend to be.
#[derive(Clone)]
pub(super) struct Setup {
    pub(super) revision: Revision,
    pub(super) page_size: usize,
    pub(super) sysfs: BTreeMap<String, String>,
    /// Values that replace the recorded attributes, by name.
    pub(super) attributes: Vec<(&'static str, u64)>,
    pub(super) context_flags: u32,
    /// The length of a context's reply, if not that of the revision.
    pub(super) context_reply: Option<usize>,
    /// The UMMU's capabilities.
    pub(super) hw_cap: u64,
    /// The error registers that are not 0, by the opcode that reads them and their number.
    pub(super) registers: BTreeMap<(u64, u32), u32>,
    /// The calls whose names start so always fail.
    pub(super) refused: Option<&'static str>,
    /// A node that cannot be opened.
    pub(super) locked: Option<(&'static str, Errno)>,
}

impl Setup {
    /// Three devices with two EIDs each, and otherwise what was recorded.
    pub(super) fn new(revision: Revision, page_size: usize) -> Self {
        let mut sysfs = BTreeMap::new();
        for device in 0..3 {
            let rename = |text: &str| text.replace("udma0", &format!("udma{device}"));
            sysfs.extend(recorded_sysfs().iter().map(|(path, text)| (rename(path), rename(text))));
            for index in 0..2 {
                let file = format!("udma{device}/eids/eid{index}");
                sysfs.insert(file, format!("{}\n", eid(device, index)));
            }
        }
        sysfs.insert("ubcore/uevent".into(), String::new());
        Self {
            revision,
            page_size,
            sysfs,
            attributes: Vec::new(),
            context_flags: 64 | 1 << 9,
            context_reply: None,
            hw_cap: 0xd,
            registers: BTreeMap::new(),
            refused: None,
            locked: None,
        }
    }
}

impl Default for Setup {
    fn default() -> Self {
        Self::new(Revision::July2026, 4096)
    }
}

/// An EID of the fake host. It is short enough for `write_atomic_add`.
pub(super) fn eid(device: usize, index: usize) -> Eid {
    Eid(0xdf00_0101 + 0x10 * device as u128 + index as u128)
}

enum File {
    Device(String),
    Ummu,
    Events(EventQueue),
    /// One that the real kernel serves.
    Plain,
}

/// What waits behind an event descriptor: types, and cookies or other data.
struct EventQueue {
    is_async: bool,
    is_nonblocking: bool,
    waiting: VecDeque<(u32, u64)>,
    /// Readable while any waits.
    signal: OwnedFd,
}

struct State {
    setup: Setup,
    files: BTreeMap<RawFd, File>,
    regions: BTreeMap<u64, Region>,
    objects: Objects,
    tids: BTreeMap<u32, Tid>,
    window: Mapping,
    soft: Soft,
    /// The source of every handle and id.
    serial: u32,
    calls: Vec<String>,
    doomed_call: Option<usize>,
    audit: Audit,
}

/// What the driver has done wrong.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Audit {
    /// What nothing excuses.
    pub(super) faults: Vec<String>,
    /// What it left to the kernel to clear up, which only a refused teardown excuses.
    pub(super) untidy: Vec<String>,
    /// What is still open, mapped or allocated.
    pub(super) left: Vec<String>,
}

impl State {
    fn next(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    /// Counts a system call, and fails it if it is the doomed one.
    fn enter(&mut self, call: impl Into<String>) -> Answer {
        let call: String = call.into();
        let is_refused = self.setup.refused.is_some_and(|start| call.starts_with(start));
        self.calls.push(call);
        if is_refused || self.doomed_call == Some(self.calls.len() - 1) {
            Err(Errno::ENOSPC)
        } else {
            Ok(())
        }
    }

    fn add_file(&mut self, fd: OwnedFd, file: File) -> OwnedFd {
        self.files.insert(fd.as_raw_fd(), file);
        fd
    }

    fn post_event(&mut self, fd: RawFd, kind: u32, data: u64) {
        if let Some(File::Events(queue)) = self.files.get_mut(&fd) {
            queue.waiting.push_back((kind, data));
            nix::unistd::write(&queue.signal, &1_u64.to_ne_bytes()).unwrap();
        }
    }
}

/// The kernel, as the driver calls it.
struct Calls {
    state: Arc<Mutex<State>>,
    engine: Thread,
}

impl Calls {
    fn enter(&self, call: impl Into<String>) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state.lock();
        state.enter(call)?;
        Ok(state)
    }
}

impl Kernel for Calls {
    fn page_size(&self) -> usize {
        self.state.lock().setup.page_size
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        list(&self.enter("list")?.setup.sysfs, directory)
    }

    fn read(&self, path: &str) -> io::Result<String> {
        read(&self.enter("read")?.setup.sysfs, path)
    }

    fn open(&self, path: &str) -> io::Result<OwnedFd> {
        let mut state = self.enter("open")?;
        if let Some((_, errno)) = state.setup.locked.filter(|&(node, _)| node == path) {
            return Err(errno.into());
        }
        let file = match path.strip_prefix("/dev/uburma/") {
            Some(name) if state.setup.sysfs.contains_key(&format!("{name}/ubdev")) => {
                File::Device(name.into())
            }
            _ if path != "/dev/ummu/tid" => return Err(Errno::ENOENT.into()),
            _ if state.files.values().any(|file| matches!(file, File::Ummu)) => {
                return Err(Errno::EEXIST.into());
            }
            _ => File::Ummu,
        };
        Ok(state.add_file(Linux.counter()?, file))
    }

    fn close(&self, fd: OwnedFd) {
        let mut state = self.state.lock();
        match state.files.remove(&fd.as_raw_fd()).expect("a descriptor of ours") {
            File::Device(_) => state.close_context(fd.as_raw_fd()),
            File::Ummu => state.close_ummu(),
            File::Events(_) | File::Plain => {}
        }
    }

    unsafe fn ioctl(&self, fd: BorrowedFd<'_>, request: u32, argument: *mut u8) -> io::Result<()> {
        let (mut state, fd) = (self.state.lock(), fd.as_raw_fd());
        // SAFETY: the caller's promise.
        let answer = unsafe {
            match (&state.files[&fd], request) {
                (File::Ummu, _) => state.ummu_request(request, &mut *argument.cast()),
                (File::Device(_), 0xC010_5501) | (File::Events(_), 0xC010_4500) => {
                    state.command(fd, argument)
                }
                _ => Err(Errno::ENOTTY),
            }
        };
        state.pump();
        self.engine.unpark();
        Ok(answer?)
    }

    fn map(
        &self,
        fd: BorrowedFd<'_>,
        offset: u64,
        len: usize,
        at: Option<u64>,
    ) -> io::Result<Mapping> {
        let memory = self.enter("mmap")?.map(fd.as_raw_fd(), offset, len, at)?;
        Ok(memory::lend(&self.state, memory))
    }

    fn map_anonymous(&self, len: usize) -> io::Result<Mapping> {
        let memory = self.enter("mmap")?.map_anonymous(len);
        Ok(memory::lend(&self.state, memory))
    }

    fn keep_from_children(&self, pages: Mapping) -> io::Result<Mapping> {
        self.enter("madvise")?.keep_from_children(&pages)?;
        Linux.keep_from_children(pages)
    }

    fn set_nonblocking(&self, fd: BorrowedFd<'_>) -> io::Result<()> {
        if let Some(File::Events(queue)) = self.enter("fcntl")?.files.get_mut(&fd.as_raw_fd()) {
            queue.is_nonblocking = true;
        }
        Linux.set_nonblocking(fd)
    }

    fn counter(&self) -> io::Result<OwnedFd> {
        Ok(self.enter("eventfd")?.add_file(Linux.counter()?, File::Plain))
    }

    fn any_of(&self, fds: &[BorrowedFd<'_>]) -> io::Result<OwnedFd> {
        Ok(self.enter("epoll")?.add_file(Linux.any_of(fds)?, File::Plain))
    }

    fn hook(&self) -> Hook {
        let (state, engine) = (self.state.clone(), self.engine.clone());
        let process = std::process::id();
        Some(Box::new(move || {
            // A forked child's stores reach no bus.
            if std::process::id() == process {
                state.lock().pump();
                engine.unpark();
            }
        }))
    }
}

/// A running fake host, with one process on it.
pub(super) struct Fake {
    pub(super) host: Arc<Host>,
    state: Arc<Mutex<State>>,
}

impl Fake {
    pub(super) fn new(setup: Setup) -> Self {
        let mut config = Config::new(Schedule::Inline);
        config.registered_only = true;
        let state = Arc::new(Mutex::new(State {
            window: memory::reserve(setup.page_size, memory::WINDOW_BYTES),
            setup,
            files: BTreeMap::new(),
            regions: BTreeMap::new(),
            objects: Objects::default(),
            tids: BTreeMap::new(),
            soft: Soft::open(config).unwrap(),
            serial: 1023,
            calls: Vec::new(),
            doomed_call: None,
            audit: Audit::default(),
        }));
        let watched = Arc::downgrade(&state);
        let engine = thread::spawn(move || {
            let mut worked = Instant::now();
            while let Some(moved) = watched.upgrade().map(|state| state.lock().pump()) {
                if moved {
                    worked = Instant::now();
                }
                thread::park_timeout((worked.elapsed() / 4).min(Duration::from_micros(500)));
            }
        });
        let calls = Calls { state: state.clone(), engine: engine.thread().clone() };
        Self { host: Host::new(Arc::new(calls)), state }
    }

    pub(super) fn open(&self, name: &str) -> Result<Device> {
        Uburma::open_on(&self.host, &name.parse()?).map(Device::with_provider)
    }

    /// Fails the system call with this number, counted from 0.
    pub(super) fn doom(&self, call: usize) {
        self.state.lock().doomed_call = Some(call);
    }

    /// The system calls so far, a command by its name.
    pub(super) fn calls(&self) -> Vec<String> {
        self.state.lock().calls.clone()
    }

    /// Has the device drop a queue's work without a CQE, and say so only in an event of this type.
    pub(super) fn suspend(&self, queue: Id, event: u32) {
        self.state.lock().suspend(queue.get(), event);
    }

    /// Sends every context an event.
    pub(super) fn announce(&self, event: u32, data: u64) {
        self.state.lock().announce(event, data);
    }

    pub(super) fn audit(&self) -> Audit {
        let state = self.state.lock();
        let files = state.files.keys().map(|_| "a descriptor".into());
        let regions = state.regions.values().map(Region::describe);
        let tids = state.tids.keys().map(|_| "a token id".into());
        Audit { left: files.chain(regions).chain(tids).collect(), ..state.audit.clone() }
    }

    /// Checks that the driver has kept every rule, and left nothing.
    #[track_caller]
    pub(super) fn assert_clean(&self) {
        assert_eq!(self.audit(), Audit::default());
    }
}
