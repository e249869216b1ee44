//! The suite must fail on a faulty device: here, software devices with one defect each.
#![expect(unsafe_code, reason = "a provider wraps another")]

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Outcome, Suite};
use crate::doorbell::SendDoorbell;
use crate::mapping::{Mapped, Mapping, Ring};
use crate::provider::{
    DeviceInfo, Grant, Group, GroupParts, GroupSpec, JettyParts, JettySpec, Provider, Registration,
};
use crate::sqe::layout::Control;
use crate::sqe::{Block, Counter, Key, Opcode, Order, Tpn};
use crate::{Device, QueueAddress, Result, Rights, SegmentDescriptor};

#[derive(Clone, Copy)]
enum Defect {
    /// It reads the first block of each WQE as this makes it.
    Misreads(fn(&mut Block)),
    /// It registers memory on these terms instead.
    Grants(fn(Grant) -> Grant),
    /// It never withdraws a segment that a message invalidates.
    KeepsSegments,
    /// It does not hear its doorbells.
    Deaf,
}

struct Faulty<T> {
    sound: T,
    defect: Defect,
}

// SAFETY: the sound device keeps the promises, and no defect changes a WQE's local addresses,
// lengthens it, or opens memory that any request here aims at.
unsafe impl Provider for Faulty<Arc<dyn Provider>> {
    fn info(&self) -> &DeviceInfo {
        self.sound.info()
    }

    fn allocate(&self, len: usize, grant: Grant) -> Result<(Mapping, Box<dyn Registration>)> {
        let grant = if let Defect::Grants(change) = self.defect { change(grant) } else { grant };
        self.sound.allocate(len, grant)
    }

    unsafe fn register(&self, memory: Mapping, grant: Grant) -> Result<Box<dyn Registration>> {
        // SAFETY: the caller's promise.
        unsafe { self.sound.register(memory, grant) }
    }

    fn invalidate(&self, key: Key) -> bool {
        matches!(self.defect, Defect::KeepsSegments) || self.sound.invalidate(key)
    }

    fn connect(&self, peer: &QueueAddress) -> Result<Tpn> {
        self.sound.connect(peer)
    }

    fn import(&self, path: Tpn, segment: &SegmentDescriptor) -> Result<()> {
        self.sound.import(path, segment)
    }

    fn create_group(&self, spec: GroupSpec) -> Result<GroupParts> {
        let parts = self.sound.create_group(spec)?;
        let control = Box::new(Faulty { sound: parts.control, defect: self.defect });
        Ok(GroupParts { control, ..parts })
    }
}

impl Group for Faulty<Box<dyn Group>> {
    /// Puts a doorbell in front of the real one, whose hook spoils the new WQEs.
    fn create_jetty(&mut self, spec: JettySpec) -> Result<JettyParts> {
        let mut parts = self.sound.create_jetty(spec)?;
        let (page, defect) = (Mapping::anonymous(size_of::<u32>())?, self.defect);
        let (rung, mut next) = (Mapped::<AtomicU32>::new(&page, 0)?, parts.send.first);
        let ring = Ring::<Block>::new(parts.send.ring.clone(), spec.send_depth)?;
        let mut real = parts.send.doorbell;
        let hook = move || {
            let pi = Counter(rung.load(Relaxed));
            while let (Defect::Misreads(spoil), true) = (defect, pi.is_after(next)) {
                let mut block: Block = ring.slot(next).read(0);
                let blocks = block.wqe_blocks().unwrap_or(1);
                spoil(&mut block);
                ring.slot(next).write(0, block);
                next += blocks as u32;
            }
            if !matches!(defect, Defect::Deaf) {
                real.ring(pi);
            }
        };
        parts.send.doorbell = SendDoorbell::new(&page, 0, Some(Box::new(hook)))?;
        Ok(parts)
    }

    fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        self.sound.event_fd()
    }

    fn take_events(&mut self) -> Result<[bool; 2]> {
        self.sound.take_events()
    }
}

fn open(name: &str, defect: Defect) -> Device {
    let sound = Device::open(name).unwrap().provider().clone();
    Device::with_provider(Faulty { sound, defect })
}

fn outcome(device: &Device, case: &str, timeout: Duration) -> Outcome {
    let report = Suite { only: case.into(), timeout, long: false }.run(device);
    report.outcome(case).unwrap().clone()
}

#[track_caller]
fn assert_caught(defect: Defect, case: &str, complaint: &str) {
    let outcome = outcome(&open("soft:strict,seed=1", defect), case, Suite::default().timeout);
    assert!(matches!(&outcome, Outcome::Failed(why) if why.contains(complaint)), "{outcome:?}");
}

fn change(block: &mut Block, change: impl FnOnce(Control) -> Control) {
    block.0[0] = change(block.0[0].into()).into();
}

/// The word of a header that holds the remote address, or a send's immediate.
const ADDRESS: usize = 5;

#[test]
fn data_in_the_wrong_place_is_caught() {
    let askew = Defect::Misreads(|block| block.0[ADDRESS] ^= 1);
    assert_caught(askew, "transfer/write_imm", "of its place and the gaps is");
    assert_caught(askew, "transfer/read", "of the buffer is");
    assert_caught(askew, "message/send_imm", "what arrived is SendImm");
}

#[test]
fn a_lost_last_byte_is_caught() {
    let short = Defect::Misreads(|block| {
        if block.opcode() == Ok(Opcode::Read) && block.0[6] == 4097 {
            block.0[6] -= 1;
        }
    });
    assert_caught(short, "transfer/read", "4097 bytes in one SGE");
}

#[test]
fn a_reduce_that_ignores_signs_is_caught() {
    // The element type is in bits 40 to 43 of this word, and 1 is `i16`, 4 `u16`.
    let unsigned = Defect::Misreads(|block| {
        if block.0[4] >> 40 & 0xf == 1 {
            block.0[4] += 3 << 40;
        }
    });
    assert_caught(unsigned, "reduce/write", "max of i16");
    assert_caught(unsigned, "reduce/read", "max of i16");
}

#[test]
fn ignored_ordering_flags_are_caught() {
    let relaxed = Defect::Misreads(|block| change(block, |c| c.with_order(Order::Relaxed as u8)));
    assert_caught(relaxed, "order/strong_write", "the word that both wrote");
    assert_caught(relaxed, "order/strong_read", "what was read");
    let unfenced = Defect::Misreads(|block| change(block, |control| control.with_fence(false)));
    assert_caught(unfenced, "order/fence", "what was read");
}

#[test]
fn lax_protection_is_caught() {
    let granted = "ended with success, not remote_access_abort";
    let open = Defect::Grants(|grant| Grant { token: None, ..grant });
    assert_caught(open, "error/wrong_token", granted);
    assert_caught(open, "error/missing_token", granted);
    assert_caught(open, "error/notify_token", granted);
    let all = Defect::Grants(|grant| Grant { rights: Rights::All, ..grant });
    assert_caught(all, "error/rights", granted);
    assert_caught(Defect::KeepsSegments, "message/send_inv", granted);
}

#[test]
fn the_fence_probe_tells_a_wider_fence() {
    let wide = Defect::Misreads(|block| {
        change(block, |c| if c.fence() { c.with_order(Order::Strong as u8) } else { c })
    });
    let seen = outcome(&open("soft:strict,seed=1", wide), "probe/fence", Suite::default().timeout);
    assert!(seen.detail().unwrap().starts_with("fence seems to cover writes"), "{seen:?}");
}

#[test]
fn a_deaf_device_passes_nothing_and_hangs_nothing() {
    let suite = Suite { timeout: Duration::from_millis(5), ..Suite::quick() };
    let report = suite.run(&open("soft", Defect::Deaf));
    // Flushing is all that such a device can do.
    let passed = report.findings.iter().filter(|finding| finding.outcome == Outcome::Passed);
    assert_eq!(passed.map(|finding| finding.name).collect::<Vec<_>>(), ["recovery/flush_requests"]);
    assert!(!report.passed());
}
