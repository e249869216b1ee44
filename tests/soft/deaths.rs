//! Peers that die or stop.

use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use udma::Status::{AckTimeout, Flushed};
use udma::cq::Arrival;
use udma::device::soft::Config;
use udma::{Error, Rights, Work};

use crate::child::{Child, in_child, parents_card};
use crate::rig::{Card, End, KINDS, Kind, LONG, Memory, body, eventually, noise, queue};
use crate::setups::each_device;

/// The promise is one second. This is still far from the 10 s that a stopped peer is given.
const SOON: Duration = Duration::from_secs(5);

/// Sends the parent a card for each kind of memory, and never calls the library again.
fn be_a_target(config: &Config) {
    let mut end = End::open(config, &queue());
    let (parent, _) = parents_card().reach(&end.device);
    let memories = KINDS.map(|kind| Memory::new(&end.device, kind, 16, Rights::All));
    for memory in &memories {
        end.pair.send(&end.card(memory).to_bytes(), &parent).unwrap();
    }
    thread::sleep(3 * LONG);
}

fn with_target(config: &Config) -> (End, Memory, Child, [Card; 2]) {
    let mut end = End::open(config, &queue());
    let own = Memory::new(&end.device, Kind::Allocated, 16, Rights::All);
    (0..2).for_each(|id| end.offer(id, 128));
    let child = Child::start(config, Some(end.card(&own)));
    let cards = KINDS.map(|_| Card::from_bytes(body(&end.message())));
    (end, own, child, cards)
}

#[test]
fn a_dead_peer_soon_fails_requests_and_the_queue_recovers() {
    in_child(be_a_target);
    each_device(|config| {
        for kind in KINDS {
            let (mut end, own, child, cards) = with_target(config);
            let (peer, remote) = cards[kind as usize].reach(&end.device);
            (0..2)
                .for_each(|old| assert_eq!(end.pair.fetch_add(remote.at(0), 1_u64).unwrap(), old));
            drop(child);

            let (start, mut put) = (Instant::now(), Ok(()));
            eventually(|| {
                put = end.pair.put(b"anyone?", remote.at(0));
                put.is_err()
            });
            assert!(start.elapsed() < SOON);
            assert_err!(put, Error::Failed { status: AckTimeout, .. });
            end.pair.recover().unwrap();
            assert_eq!(end.run(Work::send(b"", &peer)).status, AckTimeout);
            eventually(|| {
                matches!(end.device.connect(&cards[0].0), Err(Error::Unreachable { .. }))
            });

            end.pair.recover().unwrap();
            let (_, ours) = end.card(&own).reach(&end.device);
            end.pair.put(&[1], ours.at(0)).unwrap();
        }
    });
}

#[test]
fn a_death_ends_the_requests_that_were_waiting_for_the_peer() {
    in_child(be_a_target);
    each_device(|config| {
        for sends in [false, true] {
            let (mut end, _own, child, [_, in_place]) = with_target(config);
            let (peer, remote) = in_place.reach(&end.device);
            child.freeze();
            let first = if sends { Work::send(b"", &peer) } else { Work::put(b"x", remote.at(0)) };
            end.pair.post(first).unwrap();
            end.pair.post(Work::nop()).unwrap();
            assert_err!(end.pair.wait(Duration::from_millis(10)), Error::TimedOut { .. });
            drop(child);
            assert_eq!(
                [(); 2].map(|()| end.pair.wait(SOON).unwrap().status),
                [AckTimeout, Flushed]
            );
        }
    });
}

#[test]
fn a_stopped_peers_allocated_memory_is_still_served() {
    in_child(be_a_target);
    each_device(|config| {
        let (mut end, _own, child, cards) = with_target(config);
        let [allocated, in_place] = cards.map(|card| card.reach(&end.device).1);
        child.freeze();
        end.pair.put(b"x", allocated.at(0)).unwrap();
        end.pair.post(Work::put(b"x", in_place.at(0))).unwrap();
        assert_err!(end.pair.wait(Duration::from_millis(10)), Error::TimedOut { .. });
        child.signal(Signal::SIGCONT);
        end.pair.wait(LONG).unwrap().ok().unwrap();
    });
}

const MESSAGE: usize = 60_000;

/// Sends long messages without end, so that it is likely to be caught inside one.
fn flood(config: &Config) {
    let mut end = End::open(config, &queue());
    let (parent, _) = parents_card().reach(&end.device);
    let mut buffer = end.holding(&noise(0, MESSAGE));
    for turn in 0_u64.. {
        buffer[MESSAGE - 8..].copy_from_slice(&turn.to_le_bytes());
        buffer = end.run(Work::send_imm(buffer, &parent, turn)).buffer.unwrap();
    }
}

/// Takes one message, which must be whole, and returns whether it is from the flood.
fn take(receiver: &mut End, flooded: &[u8]) -> bool {
    let got = receiver.message().ok().unwrap();
    match got.arrival {
        Arrival::SendImm(turn) => assert!(body(&got) == [flooded, &turn.to_le_bytes()].concat()),
        _ => assert_eq!(body(&got), b"still here"),
    }
    receiver.pair.post_receive(0, got.buffer.unwrap()).unwrap();
    got.arrival != Arrival::Send
}

#[test]
fn a_sender_that_stops_or_dies_in_mid_stream_does_not_wedge_its_receiver() {
    in_child(flood);
    let flooded = noise(0, MESSAGE - 8);
    each_device(|config| {
        let (mut receiver, mut other) = (End::open(config, &queue()), End::open(config, &queue()));
        let memory = Memory::new(&receiver.device, Kind::Allocated, 16, Rights::All);
        let (peer, _) = receiver.card(&memory).reach(&other.device);
        (0..64).for_each(|_| receiver.offer(0, MESSAGE));
        let mut others_get_through = |receiver: &mut End| {
            // More than a lap, so that a receive held by the other sender would be met.
            for _ in 0..70 {
                while receiver.pair.arm(udma::Wake::Message).is_ok_and(|empty| !empty) {
                    take(receiver, &flooded);
                }
                other.pair.send(b"still here", &peer).unwrap();
                while take(receiver, &flooded) {}
            }
        };
        for _victim in 0..3 {
            let child = Child::start(config, Some(receiver.card(&memory)));
            for count in 1..5 {
                (0..7 * count).for_each(|_| assert!(take(&mut receiver, &flooded)));
                child.freeze();
                others_get_through(&mut receiver);
                child.signal(Signal::SIGCONT);
            }
            assert!(take(&mut receiver, &flooded));
            drop(child);
            others_get_through(&mut receiver);
        }
    });
}
