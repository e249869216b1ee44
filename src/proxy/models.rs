//! Loom's models of the ring, and of sleeping and waking.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::time::Duration;

use super::link::Link;
use super::message::{read, write};
use super::ring::ring;
use crate::shim::model::{check, spawn, until};

#[test]
fn each_message_arrives_whole_through_a_slot_that_is_used_again() {
    let model = || {
        let (mut producer, mut consumer) = ring::<2>();
        let client = spawn(move || {
            for number in 1..=3_u64 {
                until(|| producer.has_room(1).then_some(()));
                write(producer.body(), &number);
                producer.push(number);
            }
        });
        for number in 1..=3_u64 {
            let (head, body) = until(|| consumer.peek());
            assert_eq!((head as u8, read::<u64>(body, 8).unwrap()), (number as u8, number));
            consumer.pop();
        }
        client.join().unwrap();
    };
    check(model, &[("proxy/ring.rs", Release), ("proxy/ring.rs", Acquire)]);
}

/// No sleep times out under loom, so a lost wake-up is a deadlock.
#[test]
fn a_sleeper_is_woken_for_a_message() {
    let model = || {
        let (link, (mut producer, consumer)) = (Arc::new(Link::default()), ring::<2>());
        let waker = link.clone();
        let server = spawn(move || {
            producer.push(0);
            waker.reply.wake();
        });
        while consumer.peek().is_none() {
            link.reply.sleep_unless(Duration::MAX, || consumer.peek().is_some());
        }
        server.join().unwrap();
    };
    check(model, &[("proxy/fence.rs", SeqCst)]);
}

#[test]
fn a_client_that_sees_the_link_closed_finds_the_last_reply() {
    let model = || {
        let (link, (mut producer, consumer)) = (Arc::new(Link::default()), ring::<2>());
        let closer = link.clone();
        let server = spawn(move || {
            producer.push(0);
            closer.close();
        });
        assert!(!link.is_closed() || consumer.peek().is_some());
        server.join().unwrap();
    };
    check(model, &[("proxy/link.rs", Release), ("proxy/link.rs", Acquire)]);
}
