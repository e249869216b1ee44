//! Faults of the vendor's drivers that lie in the queues. The rest are with the format tests.

use memmap2::MmapOptions;
use udma::Status::{Flushed, LocalLength, RemoteAccessAbort, Success, UnsupportedOpcode};
use udma::cq::{Arrival, Entry, Side};
use udma::sqe::{Counter, Element, Operator, Reduce};
use udma::{Error, QueueConfig, Status, Work};

use crate::support::plain::Settings;
use crate::support::vectors::{wqe, wqes};
use crate::{DEPTH, Rig, config, field, source_of, starting_at};

#[test]
fn a_wqe_in_the_last_block_continues_at_block_zero() {
    let mut rig = Rig::with(starting_at(DEPTH - 1), &config());
    let add = Work::fetch_add(rig.device.buffer(8).unwrap(), rig.remote.at(0), 0x1234_u64);
    rig.pair.post(add).unwrap();
    assert_eq!(field(&rig.blocks(0, 1), 0, 8), 0x1234);
    assert!(rig.plain.hardware().queues[0].guards_are_intact());
}

#[test]
fn the_full_ring_test_counts_blocks() {
    let mut rig = Rig::with(Settings::default(), &QueueConfig { send_depth: 32768, ..config() });
    let results = (0_u64..).zip(rig.device.buffers(20_000, 8).unwrap());
    let posts =
        results.map(|(add, old)| rig.pair.post(Work::fetch_add(old, rig.remote.at(0), add)));
    assert_eq!(posts.flatten().count(), 16384);
    assert!((0..16384).all(|add| field(&rig.blocks(2 * add + 1, 1), 0, 8) == u64::from(add)));
}

#[test]
fn float_adds_do_not_share_an_operand() {
    let (mut rig, sum) = (Rig::new(), Reduce { element: Element::F32, operator: Operator::Add });
    let operands = [1.0_f32, 2.0].map(f32::to_le_bytes);
    for operand in &operands {
        let mut buffer = rig.device.buffer(4).unwrap();
        buffer.copy_from_slice(operand);
        rig.pair.post(Work::put(operand, rig.remote.at(0)).reduce(sum)).unwrap();
        rig.pair.post(Work::put(buffer, rig.remote.at(0)).reduce(sum)).unwrap();
    }
    for (first, operand) in [0, 2].into_iter().zip(operands) {
        assert_eq!(rig.blocks(first, 1)[48..52], operand);
        // SAFETY: the queue holds the buffer.
        assert_eq!(unsafe { source_of(&rig.blocks(first + 1, 1)) }, operand);
    }
}

#[test]
fn a_failed_fetch_add_is_an_error_and_its_cqe_is_consumed() {
    let mut rig = Rig::new();
    // Each call is two blocks.
    rig.complete(2, RemoteAccessAbort);
    let old = rig.pair.fetch_add(rig.remote.at(0), 1_u64);
    assert_err!(old, Error::Failed { status: RemoteAccessAbort, .. });
    rig.complete(4, Success);
    rig.pair.fetch_add(rig.remote.at(0), 1_u64).unwrap();
    assert_eq!(rig.plain.hardware().cqs[0].page.read::<u32>(0), 2);
}

#[test]
fn a_put_is_not_cut_to_32_bits() {
    let (mut rig, len) = (Rig::new(), (1 << 32) + 8);
    // Address space only: no page of it is touched.
    let bytes = MmapOptions::new().len(len).no_reserve_swap().map_anon().unwrap();
    let put = rig.pair.put(&bytes, rig.remote.at(0));
    assert_err!(put, Error::OutOfRange { len: 0x1_0000_0008, .. });
    assert_err!(rig.device.buffer(len), Error::BadSetting { value: 0x1_0000_0008, .. });
}

#[test]
fn a_wait_does_not_return_at_once_when_the_count_wraps_to_zero() {
    let mut rig = Rig::with(starting_at(u32::MAX), &config());
    assert_err!(rig.pair.put(b"x", rig.remote.at(0)), Error::TimedOut { .. });
    assert_eq!(rig.doorbell(), 0);
}

#[test]
fn no_byte_survives_from_the_previous_lap() {
    for vector in wqes().iter().filter(|vector| vector.position.depth.get() <= 1024) {
        let (pi, depth) = (vector.position.pi, vector.position.depth.get());
        let config = QueueConfig { send_depth: depth, ..config() };
        let mut rig = Rig::with(starting_at((pi - depth).0), &config);
        (0..depth / 4).for_each(|_| rig.pair.post(Work::send(&[0xff; 208], &rig.peer)).unwrap());
        rig.complete(pi.0, Success);
        rig.polled();
        rig.post_raw(0, vector.request()).unwrap();
        assert_eq!(rig.blocks(pi.0, vector.doorbell - pi), vector.bytes, "{}", vector.name);
    }
}

#[test]
fn flushing_write_atomic_add_does_not_take_its_length_for_an_sge_count() {
    let mut rig = Rig::new();
    rig.post_raw(1, wqe("write_atomic_add_sge1_ones").request()).unwrap();
    rig.pair.post(Work::nop().id(2)).unwrap();
    assert_eq!(rig.blocks(0, 1)[11], 0xff);
    rig.plain.hardware().end_flush(0);
    assert_eq!(rig.ends(), [(1, Flushed), (2, Flushed)]);
}

#[test]
fn a_bad_status_pair_loses_no_neighbour_and_is_given_back() {
    for bad in 0..3 {
        let mut rig = Rig::new();
        let mut statuses = [Success; 3];
        statuses[bad] = Status::Invalid { code: 0, subcode: 1 };
        for (end, status) in (1..).zip(statuses) {
            rig.pair.post(Work::nop().id(end.into())).unwrap();
            rig.complete(end, status);
        }
        assert_eq!(rig.ends(), (1..).zip(statuses).collect::<Vec<_>>());
        assert_eq!(rig.plain.hardware().cqs[0].page.read::<u32>(0), 3);
    }
}

#[test]
fn an_unknown_receive_op_fails_its_receive() {
    let mut rig = Rig::new();
    for op in 4..=7 {
        rig.post_receive(0, 8);
        let mut cqe = rig.message(0, Arrival::Send, 8, None);
        cqe.head = { cqe.head }.with_opcode(op);
        rig.deliver(cqe);
        assert_eq!(rig.pair.poll_message().unwrap().unwrap().status, UnsupportedOpcode);
    }
}

#[test]
fn an_inline_receive_copies_nothing_from_beyond_its_cqe() {
    let mut rig = Rig::new();
    rig.post_receive(0, 256);
    rig.deliver(rig.message(0, Arrival::Send, 21, Some(&[1; 20])));
    let message = rig.pair.poll_message().unwrap().unwrap();
    assert_eq!(message.status, LocalLength);
    assert_eq!(*message.buffer.unwrap(), [0; 256]);
}

#[test]
fn user_data_is_not_followed() {
    let mut rig = Rig::new();
    for (end, status) in [(1, Success), (2, RemoteAccessAbort)] {
        rig.pair.post(Work::nop().id(5)).unwrap();
        let entry = rig.plain.hardware().queues[0].completion(Counter(end), status);
        let entry = Entry { side: Side::Send { user_data: 0xdead_0001 }, ..entry };
        rig.plain.hardware().cqs[0].push(entry.encode());
        assert_eq!(rig.ends(), [(5, status)]);
    }
}
