//! Segments that are released under traffic, and very many times; and senders that leave.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use udma::Status::RemoteAccessAbort;
use udma::device::soft::Config;
use udma::{Error, Rights};

use crate::child::{Child, in_child};
use crate::process::{alone, descriptors, mappings};
use crate::rig::{End, KINDS, LONG, Memory, Rig, queue};
use crate::setups::each_device;

#[test]
fn a_read_that_races_with_a_release_is_right_or_fails() {
    const LEN: usize = 4 << 20;
    let written = vec![0xa5; LEN];
    each_device(|config| {
        let mut rig = Rig::new(config);
        for kind in KINDS.repeat(4) {
            let (memory, remote) = rig.expose(kind, LEN);
            memory.write(0, &written).unwrap();
            let (pair, (running, has_run)) = (&mut rig.near.pair, mpsc::channel());
            let written = &written;
            thread::scope(|scope| {
                scope.spawn(move || {
                    let mut read = vec![0; LEN];
                    pair.put(&written[..8], remote.at(0)).unwrap();
                    running.send(()).unwrap();
                    let failure = loop {
                        match pair.get(&mut read, remote.at(0)) {
                            Ok(()) => assert!(read == *written),
                            failure => break failure,
                        }
                    };
                    assert_err!(failure, Error::Failed { status: RemoteAccessAbort, .. });
                });
                has_run.recv().unwrap();
                thread::sleep(std::time::Duration::from_millis(2));
                drop(memory);
            });
        }
    });
}

/// Registers and releases both kinds of memory, and uses one segment in `stride`.
fn cycle(config: &Config, cycles: usize, stride: usize) {
    // A released segment stays mapped until the caches are next swept.
    const SLACK: usize = 16;
    let mut rig = Rig::new(config);
    // One that stays makes the queue's cache grow, as the others' ids come round to its place.
    let (_lasting, remote) = rig.expose(KINDS[0], 16);
    rig.near.pair.put(&[1], remote.at(0)).unwrap();
    let mut run = |cycles| {
        for turn in 0..cycles {
            let memory = Memory::new(&rig.far.device, KINDS[turn % 2], 16, Rights::All);
            if turn % stride == 0 {
                let remote = rig.peer.import(&memory.descriptor).unwrap();
                assert_eq!(rig.near.pair.fetch_add(remote.at(0), 3_u64).unwrap(), 0);
                assert_eq!(memory.word(0), 3);
            }
        }
        [descriptors(), mappings()]
    };
    let (early, late) = (run(4 * stride), run(cycles));
    assert!(late[0] <= early[0] + 2 && late[1] <= early[1] + SLACK, "{early:?} grew to {late:?}");
}

#[test]
fn cycles_of_registration_leave_descriptors_and_mappings_flat() {
    alone(|config| cycle(config, 300, 3));
}

#[test]
#[ignore = "slow"]
fn a_hundred_thousand_cycles_of_registration() {
    in_child(|config| cycle(config, 100_000, 101));
    Child::start(&"soft".parse().unwrap(), None).join();
}

#[test]
fn the_channels_of_senders_that_have_left_go_with_their_last_messages() {
    const SENDERS: usize = 16;
    fn channels() -> usize {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        maps.lines().filter(|line| line.contains("memfd:udma")).count()
    }
    alone(|config| {
        let mut receiver = End::open(config, &queue());
        (0..SENDERS).for_each(|id| receiver.offer(id as u64, 8));
        let before = channels();
        for _ in 0..SENDERS {
            let mut sender = End::open(config, &queue());
            let peer = sender.device.connect(&receiver.pair.address()).unwrap();
            sender.pair.send(b"bye", &peer).unwrap();
        }
        // Lets the receiver's device see them hang up while their messages still wait.
        thread::sleep(Duration::from_millis(50));
        (0..SENDERS).for_each(|_| drop(receiver.message().ok().unwrap()));
        let start = Instant::now();
        while channels() > before {
            assert!(start.elapsed() < LONG, "{} channels are left", channels() - before);
            assert!(receiver.pair.poll_message().unwrap().is_none());
        }
    });
}
