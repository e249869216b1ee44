//! Teardown: in any order, after any system call has failed, and in a forked child.

use std::any::Any;
use std::iter::repeat_with;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use super::{PATIENCE, assert_says, loopback};
use crate::device::uburma::Revision;
use crate::device::uburma::fake::{Audit, Fake, Setup, eid};
use crate::device::uburma::kernel::{Kernel, Linux};
use crate::mapping::Mapping;
use crate::{Error, QueueConfig, Result, Rights, Wake, Work};

/// The length of each segment, which tells its memory from a ring's.
const LEN: usize = 1000;

/// Makes every kind of system call, with none that depends on timing.
fn life(fake: &Fake, name: &str) -> Result<()> {
    let device = fake.open(name)?;
    let before = device.allocate(LEN, Rights::All)?;
    let port = device.port(eid(0, 1))?;
    let after = device.allocate(LEN, Rights::Read)?;
    let mut queue = port.queue_pair(&QueueConfig::default())?;
    port.connect(&queue.address())?;
    queue.arm(Wake::Any)?;
    queue.post(Work::nop())?;
    queue.recover()?;
    before.release().and(after.release())
}

fn survives_each_failure(setup: &Setup, name: &str) {
    let whole = Fake::new(setup.clone());
    life(&whole, name).unwrap();
    whole.assert_clean();
    assert!(whole.calls().len() > 70);
    for doomed in 0..whole.calls().len() {
        let fake = Fake::new(setup.clone());
        fake.doom(doomed);
        let outcome = life(&fake, name);
        let call = fake.calls().swap_remove(doomed);
        let (mut audit, what) = (fake.audit(), format!("call {doomed}, {call}: {outcome:?}"));

        let is_in_drop = call.starts_with("DELETE") || call.starts_with("UNIMPORT");
        let is_in_release = ["UNREGISTER", "FREE", "PLBI"].iter().any(|it| call.starts_with(it));
        match outcome {
            Ok(()) => assert!(is_in_drop || is_in_release, "{what}"),
            Err(error) => {
                let message = error.to_string();
                assert!(message.contains("cannot ") && message.contains("No space left"), "{what}");
            }
        }
        if is_in_drop || is_in_release {
            audit.untidy.clear();
        }
        assert_eq!(audit, Audit::default(), "{what}");
    }
}

#[test]
fn any_one_failed_call_gives_an_error_and_leaves_nothing() {
    survives_each_failure(&Setup::default(), "udma0");
}

#[test]
fn so_it_does_with_a_send_window_and_invalidation_rings() {
    let setup =
        Setup { context_flags: 64 | 1 << 11, hw_cap: 0, ..Setup::new(Revision::B081, 65536) };
    survives_each_failure(&setup, "udma0,transport=rtp");
}

#[test]
fn memory_is_leaked_only_if_the_device_may_still_reach_it() {
    for (refused, is_leaked) in [("UNREGISTER", false), ("FREE", false), ("PLBI", true)] {
        let fake = Fake::new(Setup { refused: Some(refused), ..Setup::default() });
        let released = fake.open("udma0").unwrap().allocate(LEN, Rights::All).unwrap().release();
        assert_eq!(released.is_err(), is_leaked, "{refused}");
        let leak = is_leaked.then(|| format!("Anonymous mapping of {LEN} bytes"));
        assert_eq!(fake.audit().left, leak.as_slice(), "{refused}");
    }
}

#[test]
fn a_recovery_that_fails_half_way_can_be_tried_again() {
    for step in 0..7 {
        let fake = Fake::new(Setup::default());
        let (mut queue, _segment, remote) = loopback(&fake.open("udma0").unwrap());
        fake.doom(fake.calls().len() + step);
        assert!(queue.recover().is_err());
        queue.recover().unwrap();
        queue.put(b"again", remote.at(0)).unwrap();
        assert_eq!(fake.audit().faults, [""; 0]);
    }
}

#[test]
fn things_can_be_dropped_in_any_order() {
    let mut random = fastrand::Rng::with_seed(4);
    let fake = Fake::new(Setup { context_flags: 64 | 1 << 11, ..Setup::default() });
    for _ in 0..12 {
        let device = fake.open("udma0").unwrap();
        let (port, second) = (device.port(eid(0, 1)).unwrap(), fake.open("udma1").unwrap());
        let (mut queue, segment, remote) = loopback(&port);
        let (peer, (other, ..)) = (second.connect(&queue.address()).unwrap(), loopback(&second));
        queue.post_receive(0, device.buffer(8).unwrap()).unwrap();
        queue.post(Work::get(device.buffer(8).unwrap(), remote.at(0))).unwrap();
        let buffer = queue.wait(PATIENCE).unwrap().buffer;
        let mut things: [Box<dyn Any>; 8] = [
            Box::new(device),
            Box::new(port),
            Box::new(second),
            Box::new(queue),
            Box::new(other),
            Box::new(segment),
            Box::new(peer),
            Box::new(buffer),
        ];
        random.shuffle(&mut things);
        drop(things);
        fake.assert_clean();
    }
}

#[test]
#[expect(unsafe_code, reason = "the memory must outlive its segment, as a parent's would")]
fn a_forked_child_leaves_its_parents_objects_and_grants_alone() {
    let (memory, fake) = (Mapping::anonymous(7).unwrap(), Fake::new(Setup::default()));
    let device = fake.open("udma0").unwrap();
    let [mut queue, other] = [(); 2].map(|()| device.queue_pair(&QueueConfig::default()).unwrap());
    let bytes = NonNull::new(memory.bytes().as_ptr()).unwrap();
    // SAFETY: the memory is dropped last, and is under no plain reference.
    let segment = unsafe { device.register_raw(bytes, Rights::All) }.unwrap();
    let remote = device.connect(&queue.address()).unwrap().import(&segment.descriptor()).unwrap();

    let (calls, parent) = (fake.calls().len(), fake.host.process.swap(0, Relaxed));
    assert_says(device.buffer(8), "belongs to the parent process");
    drop((segment, other));
    assert_eq!(fake.calls()[calls..], ["mmap"]);
    fake.host.process.store(parent, Relaxed);
    queue.put(b"granted", remote.at(0)).unwrap();
    assert_eq!(memory.bytes().to_vec(), b"granted");
}

#[test]
#[expect(unsafe_code, reason = "it forks")]
fn a_forked_child_that_posts_or_polls_gets_an_error() {
    let window = Setup { context_flags: 64 | 1 << 8 | 1 << 11, ..Setup::default() };
    // After 128 requests the CQ is on a lap on which a blank entry looks new.
    for (setup, requests) in
        [(Setup::default(), 1), (window, 128), (Setup::new(Revision::December2025, 4096), 1)]
    {
        let fake = Fake::new(setup);
        let device = fake.open("udma0").unwrap();
        let (_first, segment, remote) = loopback(&device);
        let config = QueueConfig { send_depth: 64, ..QueueConfig::default() };
        let (mut queue, buffer) = (device.queue_pair(&config).unwrap(), device.buffer(8).unwrap());
        (0..requests).for_each(|_| queue.put(b"parent", remote.at(0)).unwrap());

        let in_child = AssertUnwindSafe(|| {
            queue.post(Work::put(b"child", remote.at(0))).unwrap();
            queue.post_receive(0, buffer).unwrap();
            let errors = [
                repeat_with(|| queue.poll_one()).find_map(Result::err),
                queue.wait(PATIENCE).err(),
                queue.wait_message(PATIENCE).err(),
                queue.put(b"child", remote.at(0)).err(),
                queue.recover().err(),
                device.queue_pair(&config).err(),
            ];
            errors.iter().all(|error| matches!(error, Some(Error::Forked)))
        });
        // SAFETY: the child takes no lock but the allocator's, which `fork` looks after.
        let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
            let has_failed = !catch_unwind(in_child).unwrap_or(false);
            // SAFETY: this ends the child without returning into its parent's test.
            unsafe { nix::libc::_exit(has_failed.into()) }
        };
        drop(in_child);
        assert_eq!(waitpid(child, None).unwrap(), WaitStatus::Exited(child, 0));
        queue.put(b"!", remote.at(6)).unwrap();
        assert_eq!(segment.range(0, 7).unwrap().to_vec(), b"parent!");
    }
}

#[test]
#[expect(unsafe_code, reason = "it forks")]
fn a_forked_child_does_not_unmap_what_it_never_had() {
    use nix::libc::{_exit, MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, PROT_WRITE, mmap};

    let pages = Linux.keep_from_children(Linux.map_anonymous(4096).unwrap()).unwrap();
    // SAFETY: the child maps over only its own copy of `pages`, takes no lock but the allocator's,
    // which `fork` looks after, and never returns.
    unsafe {
        let ForkResult::Parent { child } = fork().unwrap() else {
            let (start, flags) = (pages.as_ptr(), MAP_ANONYMOUS | MAP_PRIVATE | MAP_FIXED);
            mmap(start.cast(), 4096, PROT_WRITE, flags, -1, 0);
            drop(pages);
            start.write_volatile(1);
            _exit(0);
        };
        assert_eq!(waitpid(child, None).unwrap(), WaitStatus::Exited(child, 0));
    }
}
