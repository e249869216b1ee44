//! The receive ring's layout, and the CQEs that end receives.

use udma::Status::{LocalLength, Success};
use udma::cq::Arrival;
use udma::sqe::{RequestError, Sge};
use udma::{Error, Status};

use crate::support::vectors::cqes;
use crate::{Rig, STARTS, config, starting_at};

fn post_raw(rig: &mut Rig, sges: &[Sge]) -> udma::Result<()> {
    // SAFETY: the driver writes to a receive only for an inline CQE, and the one test that delivers
    // one names a live array.
    unsafe { rig.pair.post_receive_raw(0, sges) }
}

#[test]
fn slots_indices_and_record_are_as_the_device_reads_them() {
    for first in STARTS {
        let mut rig = Rig::with(starting_at(first), &config());
        let [slots, indices, record] = rig.plain.hardware().queues[0].receive.clone().unwrap();
        let mut last = None;
        for turn in 0..200 {
            // Four SGEs, then two with empty ones between: the tail of a used slot must be zeroed.
            let lens = if turn % 3 == 0 { [1, 2, 3, 4] } else { [0, 5, 0, 6] };
            post_raw(&mut rig, &lens.map(|len| Sge::new(0x1000 + u64::from(len), len))).unwrap();

            let pi = first.wrapping_add(turn);
            assert_eq!(record.read::<u32>(0), pi.wrapping_add(1) & 0xffff);
            let slot: u32 = indices.read(pi as usize % 64 * 4);
            let used = lens.into_iter().filter(|&len| len != 0).map(u64::from);
            let mut expected: Vec<_> = used.flat_map(|len| [len, 0x1000 + len]).collect();
            expected.resize(8, 0);
            assert_eq!(slots.read::<[u64; 8]>(slot as usize * 64)[..], expected);

            if let Some(earlier) = last.replace(slot) {
                assert_ne!(earlier, slot, "the slot is in use");
                rig.deliver(rig.message(earlier as u16, Arrival::Send, 1, None));
                rig.pair.poll_message().unwrap().unwrap();
                let consumed: u32 = rig.plain.hardware().cqs[1].page.read(0);
                assert_eq!(consumed, pi % (1 << 22));
            }
        }
    }
}

#[test]
fn receives_end_in_any_order_and_only_once() {
    let mut rig = Rig::new();
    (0..3).for_each(|id| rig.post_receive(id, 8));
    let indices: [u32; 3] = rig.plain.hardware().queues[0].receive.as_ref().unwrap()[1].read(0);
    for id in [2, 0, 1] {
        let slot = indices[id] as u16;
        rig.deliver(rig.message(slot, Arrival::Send, 8, None));
        assert_eq!(rig.pair.poll_message().unwrap().unwrap().id, id as u64);
        for stray in [slot, 63, 64, u16::MAX] {
            rig.deliver(rig.message(stray, Arrival::Send, 8, None));
            assert_err!(rig.pair.poll_message(), Error::StrayCompletion { .. });
        }
    }
}

#[test]
fn every_receive_vector_becomes_its_message() {
    let mut count = 0;
    for vector in cqes() {
        let Ok(entry) = vector.expected else { continue };
        let udma::cq::Side::Receive { arrival, inline } = entry.side else { continue };
        let mut rig = Rig::new();
        post_receive_for(&mut rig, inline.is_some());
        // The vector's own bytes, but for the queue and the slot.
        let (mut cqe, queue) = (vector.cqe, rig.pair.address().id.get() as u16);
        cqe.head = { cqe.head }.with_entry_idx(0).with_local_id_low(queue);
        cqe.origin = { cqe.origin }.with_local_id_high(0);
        rig.deliver(cqe);

        let got = rig.pair.poll_message().unwrap().unwrap();
        // This device has no segment to invalidate.
        let refused = matches!((arrival, entry.status), (Arrival::SendInv(_), Success));
        let status = if refused { Status::LocalAccess } else { entry.status };
        assert_eq!((got.arrival, got.status), (arrival, status), "{}", vector.name);
        assert_eq!((got.sender_eid, got.sender_queue), (entry.remote_eid, entry.remote_id));
        assert_eq!(got.len, entry.byte_count as usize);
        if let Some(inline) = inline {
            assert_eq!(got.buffer.unwrap()[..got.len], *inline);
        }
        count += 1;
    }
    assert!(count >= 20, "only {count} vectors are receives");
}

fn post_receive_for(rig: &mut Rig, inline: bool) {
    if inline { rig.post_receive(0, 20) } else { post_raw(rig, &[Sge::new(8, u32::MAX)]).unwrap() }
}

#[test]
fn the_driver_scatters_an_inline_message_if_it_fits() {
    for (message, status, expected) in
        [(&b"abcde"[..], Success, b"ab..cde."), (b"abcdef", LocalLength, b"........")]
    {
        let (mut rig, mut memory) = (Rig::new(), *b"........");
        let start = memory.as_mut_ptr().expose_provenance() as u64;
        post_raw(&mut rig, &[Sge::new(start, 2), Sge::new(start + 4, 3)]).unwrap();
        // What the device does to the slot afterwards must not redirect the driver.
        rig.plain.hardware().queues[0].receive.as_ref().unwrap()[0].write(0, [0xff_u8; 64]);
        rig.deliver(rig.message(0, Arrival::Send, message.len() as u32, Some(message)));
        assert_eq!(rig.pair.poll_message().unwrap().unwrap().status, status);
        assert_eq!(&memory, expected);
    }
}

#[test]
fn a_length_beyond_the_receive_is_not_believed() {
    let mut rig = Rig::new();
    rig.post_receive(0, 8);
    rig.deliver(rig.message(0, Arrival::Send, 9, None));
    let message = rig.pair.poll_message().unwrap().unwrap();
    assert_eq!((message.status, message.len), (LocalLength, 0));
}

#[test]
fn a_refused_receive_leaves_the_queue_working() {
    let mut rig = Rig::new();
    let five = post_raw(&mut rig, &[Sge::new(8, 1); 5]);
    assert_err!(five, Error::Request(RequestError::TooManySges { count: 5, max: 4, .. }));
    (0..64).for_each(|id| rig.post_receive(id, 8));
    let refusal = rig.pair.post_receive(64, rig.device.buffer(8).unwrap()).unwrap_err();
    assert!(matches!(refusal.error, Error::QueueFull { depth: 64, .. }));
    rig.deliver(rig.message(0, Arrival::Send, 8, None));
    rig.pair.poll_message().unwrap().unwrap();
    rig.pair.post_receive(64, refusal.returned.unwrap()).unwrap();
}
