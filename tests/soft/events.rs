//! Sleeping on the event descriptor.

use std::thread;
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use udma::{GroupConfig, QueuePair, Wake, Work};

use crate::rig::{End, Kind, LONG, Rig, each_memory, each_rig, queue};
use crate::setups::each_device;

/// Edge-triggered, as async runtimes are.
struct Watcher(Epoll);

impl Watcher {
    fn new(pair: &QueuePair) -> Self {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).unwrap();
        let readable = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0);
        epoll.add(pair.event_fd().unwrap(), readable).unwrap();
        Self(epoll)
    }

    fn fires_within(&self, timeout: Duration) -> bool {
        let timeout = EpollTimeout::try_from(timeout).unwrap();
        self.0.wait(&mut [EpollEvent::empty()], timeout).unwrap() == 1
    }

    /// The loop that [`udma::QueueGroup::event_fd`] describes.
    fn next<T>(
        &self,
        pair: &mut QueuePair,
        poll: fn(&mut QueuePair) -> udma::Result<Option<T>>,
    ) -> T {
        loop {
            if let Some(found) = poll(pair).unwrap() {
                return found;
            }
            assert!(!pair.arm(Wake::Any).unwrap() || self.fires_within(LONG), "an event was lost");
        }
    }
}

#[test]
fn a_completion_raises_one_event_for_each_arming() {
    each_memory(|mut rig, kind| {
        let (_memory, remote) = rig.expose(kind, 16);
        let watcher = Watcher::new(&rig.near.pair);
        for unarmed in 0..5 {
            // These let the device settle into its quickest way, which arming must end.
            (0..unarmed).for_each(|_| drop(rig.near.ok(Work::put(b"12345678", remote.at(0)))));
            assert!(rig.near.pair.arm(Wake::Completion).unwrap());
            assert!(!watcher.fires_within(Duration::ZERO));
            rig.near.pair.post(Work::put(b"", remote.at(0))).unwrap();
            assert!(watcher.fires_within(LONG));
            rig.near.pair.poll_one().unwrap().unwrap();
        }
    });
}

#[test]
fn only_a_solicited_message_wakes_a_receiver_that_asked_for_those() {
    each_rig(|mut rig| {
        let watcher = Watcher::new(&rig.far.pair);
        (0..3).for_each(|id| rig.far.offer(id, 8));
        assert!(rig.far.pair.arm(Wake::Solicited).unwrap());
        rig.near.ok(Work::send(b"quiet", &rig.peer));
        assert!(!watcher.fires_within(Duration::ZERO));
        rig.near.ok(Work::send(b"loud", &rig.peer).solicited());
        assert!(watcher.fires_within(LONG));
        assert!(!rig.far.pair.arm(Wake::Message).unwrap(), "messages are waiting");
        (0..2).for_each(|id| assert_eq!(rig.far.message().id, id));

        assert!(rig.far.pair.arm(Wake::Solicited).unwrap());
        rig.near.run(Work::send(b"far too long", &rig.peer));
        assert!(watcher.fires_within(LONG), "a failed receive wakes it too");
    });
}

#[test]
fn no_wake_up_is_lost_in_a_ping_pong() {
    let play = |end: &mut End, peer: udma::Peer, serves: bool| {
        let watcher = Watcher::new(&end.pair);
        for turn in 0..1000_u64 {
            if (turn % 2 == 0) == serves {
                end.pair.post(Work::send(&turn.to_le_bytes(), &peer)).unwrap();
                watcher.next(&mut end.pair, QueuePair::poll_one).ok().unwrap();
            } else {
                let buffer = watcher.next(&mut end.pair, QueuePair::poll_message).buffer.unwrap();
                assert_eq!(*buffer, turn.to_le_bytes());
                end.pair.post_receive(0, buffer).unwrap();
            }
        }
    };
    each_device(|config| {
        let Rig { mut near, mut far, peer } = Rig::new(config);
        let back = far.device.connect(&near.pair.address()).unwrap();
        near.offer(0, 8);
        far.offer(0, 8);
        thread::scope(|scope| {
            scope.spawn(|| play(&mut far, back, false));
            play(&mut near, peer, true);
        });
    });
}

#[test]
fn an_unsignalled_buffer_comes_back_to_a_sleeper() {
    each_rig(|mut rig| {
        let (_memory, remote) = rig.expose(Kind::InPlace, 16);
        let watcher = Watcher::new(&rig.near.pair);
        let put = Work::put(rig.near.holding(b"x"), remote.at(0)).unsignalled();
        rig.near.pair.post(put).unwrap();
        assert!(watcher.next(&mut rig.near.pair, QueuePair::poll_one).buffer.is_some());
    });
}

#[test]
fn a_long_wait_ends_with_or_without_a_descriptor() {
    each_device(|config| {
        for events in [true, false] {
            let Rig { mut near, far, .. } = Rig::new(config);
            let mut group =
                far.device.queue_group(&GroupConfig { events, ..GroupConfig::default() }).unwrap();
            let id = group.add(&queue()).unwrap();
            let mut pair = group.pair(id).unwrap();
            assert_eq!(pair.event_fd().is_some(), events);
            pair.post_receive(4, far.holding(&[0; 8])).unwrap();
            let peer = near.device.connect(&pair.address()).unwrap();
            thread::scope(|scope| {
                scope.spawn(|| {
                    thread::sleep(Duration::from_millis(20));
                    near.pair.send(b"late", &peer).unwrap();
                });
                let start = Instant::now();
                assert_eq!(pair.wait_message(LONG).unwrap().id, 4);
                assert!(start.elapsed() < LONG, "only the time-out woke it");
            });
        }
    });
}
