//! Processes with few resources or rights.

use std::time::Duration;
use std::{fs, ptr};

use nix::libc::{MS_PRIVATE, MS_REC, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_dumpable;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use udma::{Device, Error, QueueConfig, Result, Rights};

use crate::process::{alone, become_nobody, descriptors, forked};
use crate::rig::{End, KINDS, Kind, Rig, queue};

const MIB: usize = 1 << 20;

fn limited<T>(resource: Resource, limit: usize, run: impl FnOnce() -> T) -> T {
    let (soft, hard) = getrlimit(resource).unwrap();
    setrlimit(resource, limit as u64, hard).unwrap();
    let result = run();
    setrlimit(resource, soft, hard).unwrap();
    result
}

/// Sets up a queue and a segment, and writes to each page of that.
fn fill(near: &Device, far: &Device, config: &QueueConfig, len: usize) -> Result<()> {
    let (mut pair, target) = (near.queue_pair(config)?, far.queue_pair(config)?);
    let segment = far.allocate(len, Rights::All)?;
    let remote = near.connect(&target.address())?.import(&segment.descriptor())?;
    for offset in (0..len).step_by(MIB) {
        pair.put(&[1], remote.at(offset))?;
        assert_eq!(segment.range(offset, 1)?.to_vec(), [1]);
    }
    (0..len).step_by(4096).try_for_each(|offset| segment.write(offset, &[2]))
}

#[test]
fn with_any_number_of_descriptors_set_up_works_or_names_the_limit() {
    alone(|config| {
        let open = descriptors();
        let works = (open - 1..open + 64).position(|limit| {
            let outcome = limited(Resource::RLIMIT_NOFILE, limit, || {
                let (near, far) = (Device::soft(config.clone())?, Device::soft(config.clone())?);
                // Both ends share the limit, so the far one may be unable to answer.
                let hasty = QueueConfig { timeout: Duration::from_millis(100), ..queue() };
                fill(&near, &far, &hasty, 8)
            });
            assert_eq!(descriptors(), open);
            match &outcome {
                Ok(()) | Err(Error::TimedOut { .. } | Error::Failed { .. }) => {}
                Err(error) => assert!(error.to_string().contains("ulimit -n"), "{error}"),
            }
            outcome.is_ok()
        });
        assert!(works > Some(8));
    });
}

#[test]
fn a_send_that_gets_only_some_of_its_descriptors_keeps_none() {
    alone(|config| {
        let open = descriptors();
        let works = (2..8).position(|spare| {
            let mut rig = Rig::new(config);
            rig.far.offer(0, 8);
            // The far end must have taken the first line before the rest are counted.
            let (_memory, remote) = rig.expose(Kind::InPlace, 16);
            rig.near.pair.put(&[1], remote.at(0)).unwrap();
            let limit = descriptors() - 1 + spare;
            limited(Resource::RLIMIT_NOFILE, limit, || rig.near.pair.send(b"", &rig.peer)).is_ok()
        });
        assert!(works.is_some());
        assert_eq!(descriptors(), open);
    });
}

#[test]
fn under_any_cap_on_address_space_set_up_works_or_names_the_limit() {
    alone(|config| {
        let Rig { near, far, .. } = Rig::new(config);
        let deep = QueueConfig { send_depth: 1 << 15, receive_depth: 0, ..queue() };
        fill(&near.device, &far.device, &queue(), 8).unwrap();
        let works = (1..100).position(|step| {
            let status = fs::read_to_string("/proc/self/status").unwrap();
            let size = status.split_once("VmSize:").unwrap().1.split_whitespace().next();
            let cap = (size.unwrap().parse::<usize>().unwrap() << 10) + 3 * MIB * step;
            limited(Resource::RLIMIT_AS, cap, || fill(&near.device, &far.device, &deep, 8 * MIB))
                .inspect_err(|error| assert!(error.to_string().contains("ulimit -v"), "{error}"))
                .is_ok()
        });
        assert!(works > Some(4));
    });
}

#[test]
fn a_limit_on_file_size_is_an_error_and_not_a_signal() {
    alone(|config| {
        let device = Device::soft(config.clone()).unwrap();
        let refused = limited(Resource::RLIMIT_FSIZE, MIB, || device.allocate(MIB, Rights::All));
        assert!(refused.unwrap_err().to_string().contains("ulimit -f"));
    });
}

#[test]
#[ignore = "needs root, to make a mount namespace"]
#[expect(unsafe_code, reason = "mounting")]
fn a_tiny_shared_memory_mount_does_not_matter() {
    alone(|config| {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        let (tmpfs, none) = (c"tmpfs".as_ptr(), ptr::null());
        // SAFETY: each pointer is a C string, or null where that is allowed.
        unsafe {
            assert_eq!(mount(none, c"/".as_ptr(), none, MS_REC | MS_PRIVATE, none.cast()), 0);
            assert_eq!(mount(tmpfs, c"/dev/shm".as_ptr(), tmpfs, 0, c"size=4k".as_ptr().cast()), 0);
        }
        assert!(fs::write("/dev/shm/full", vec![1; MIB]).is_err());
        let Rig { near, far, .. } = Rig::new(config);
        fill(&near.device, &far.device, &queue(), 16 * MIB).unwrap();
    });
}

#[test]
#[ignore = "needs root, to become another user"]
fn an_unprivileged_user_needs_no_right_to_trace() {
    alone(|config| {
        become_nobody();
        set_dumpable(false).unwrap();
        let rig = Rig::new(config);
        for (memory, _) in KINDS.map(|kind| rig.expose(kind, 16)) {
            forked(rig.far.card(&memory), |card| {
                assert!(fs::File::open(format!("/proc/{}/mem", nix::unistd::getppid())).is_err());
                let mut end = End::open(config, &queue());
                end.pair.put(&[5], card.reach(&end.device).1.at(0)).unwrap();
            });
            assert_eq!(memory.word(0), 5);
        }
    });
}
