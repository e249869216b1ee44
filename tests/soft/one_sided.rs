//! Writes, reads and atomics, with a target that never calls the library.

use udma::device::soft::{Config, Schedule};
use udma::queue::Word;
use udma::sqe::Opcode;
use udma::{Access, Protection, Rights, Work};

use crate::rig::{KINDS, Kind, LONG, Memory, Rig, each_memory, each_rig, noise};

#[test]
fn puts_and_gets_move_exactly_their_bytes() {
    each_memory(|mut rig, kind| {
        let (memory, remote) = rig.expose(kind, 8192);
        let mut model = vec![0; 8192];
        for (turn, len) in
            [0, 1, 2, 3, 4, 8, 9, 16, 17, 32, 81, 208, 209, 5000].into_iter().enumerate()
        {
            for (offset, inline) in
                [(0, true), (turn, false), (8192 - len, false), (64 + turn, true)]
            {
                let (data, at) = (noise(offset + turn, len), remote.at(offset));
                let inline = inline && len <= rig.near.limits().max_inline.into();
                let source = rig.near.part(&data);
                rig.near.ok(if inline { Work::put(&*data, at) } else { Work::put(source, at) });
                model[offset..][..len].copy_from_slice(&data);
                assert!(memory.to_vec() == model, "{len} bytes at {offset}");
                let back = rig.near.ok(Work::get(rig.near.part(&vec![0; len]), at));
                assert_eq!(back, [&*data, &[0xee]].concat());
            }
        }
    });
}

#[test]
fn inline_bytes_of_any_length_arrive_from_any_place_in_the_ring() {
    let mut rig = Rig::new(&Config::new(Schedule::Inline));
    let (memory, remote) = rig.expose(Kind::Allocated, 512);
    // Lengths and places are out of step, so that WQEs of each size pass the ring's end.
    for (turn, len) in (0..3).flat_map(|_| 0..=208).enumerate() {
        let (data, signals) = (noise(turn, len), len <= 176 && turn % 2 == 0);
        let put = |offset| match signals {
            true => Work::put_signal(&*data, remote.at(offset), remote.at(504), turn as u64),
            false => Work::put(&*data, remote.at(offset)),
        };
        memory.write(0, &[0; 512]).unwrap();
        rig.near.ok(put(1));
        let mut batch = rig.near.pair.batch();
        batch.post(Work::nop().unsignalled()).unwrap();
        batch.post(put(250)).unwrap();
        batch.ring();
        rig.near.pair.wait(LONG).unwrap().ok().unwrap();

        let mut expected = vec![0; 512];
        for offset in [1, 250] {
            expected[offset..][..len].copy_from_slice(&data);
        }
        expected[504..].copy_from_slice(&(u64::from(signals) * turn as u64).to_le_bytes());
        assert_eq!(memory.to_vec(), expected, "{len} bytes");
    }
}

#[test]
fn several_sges_gather_and_scatter_in_order() {
    each_memory(|mut rig, kind| {
        let (memory, remote) = rig.expose(kind, 256);
        let [writes, reads] =
            [Opcode::Write, Opcode::Read].map(|op| rig.near.limits().max_sges(op));
        // Backwards through the buffer, of growing lengths, the first empty.
        let parts: Vec<_> = (0..=writes).map(|n| 240 - 16 * n..240 - 15 * n).collect();
        let data = noise(1, 256);
        rig.near.ok(Work::put((rig.near.holding(&data), &*parts), remote.at(3)));
        let gathered: Vec<_> = parts.iter().flat_map(|part| &data[part.clone()]).copied().collect();
        assert_eq!(memory.get(3, gathered.len() + 1), [&*gathered, &[0]].concat());

        let parts = &parts[..=reads];
        let mut expected = vec![0; 256];
        parts.iter().cloned().flatten().for_each(|byte| expected[byte] = data[byte]);
        let scatter = Work::get((rig.near.holding(&[0; 256]), parts), remote.at(3));
        assert_eq!(rig.near.ok(scatter), expected);
    });
}

#[test]
fn a_signal_is_stored_or_added_in_another_segment() {
    each_memory(|mut rig, kind| {
        let (memory, remote) = rig.expose(kind, 512);
        let short = Access { rights: Rights::All, protection: Protection::Short };
        for word_kind in KINDS {
            let (words, signals) = rig.expose_with(word_kind, 16, short);
            let (data, at) = (noise(word_kind as usize, 300), remote.at(1));
            rig.near.ok(Work::put_signal(rig.near.holding(&data), at, signals.at(8), u64::MAX));
            assert_eq!((memory.get(1, 300), words.word(8)), (data, u64::MAX));
            rig.near.ok(Work::put_add(b"12345678", at, signals.at(8), 3));
            assert_eq!((memory.get(1, 8), words.word(8)), (b"12345678".to_vec(), 2));
            rig.near.ok(Work::put_add(rig.near.holding(&[9; 400]), at, signals.at(8), 1 << 40));
            assert_eq!((memory.get(1, 400), words.word(8)), (vec![9; 400], 2 + (1 << 40)));
            rig.near.ok(Work::put_signal(b"", at, signals.at(8), 5));
            assert_eq!((words.word(0), words.word(8)), (0, 5));
        }
    });
}

/// Swaps the word at 16 from all ones to `new`, at the second try.
fn swaps<W: Word>(rig: &mut Rig, kind: Kind, ones: W, new: W) {
    let ((memory, remote), width) = (rig.expose(kind, 48), size_of::<W>());
    let mut model = [0xff; 48];
    memory.write(0, &model).unwrap();
    for (compare, after) in [(new, ones), (ones, new)] {
        let old = rig.near.ok(Work::compare_swap(
            rig.near.holding(&[7; 20]),
            remote.at(16),
            compare,
            new,
        ));
        assert_eq!(old, [vec![0xff; width], vec![7; 20 - width]].concat());
        model[16..][..width].copy_from_slice(after.as_bytes());
        assert_eq!(memory.to_vec(), model);
    }
}

#[test]
fn compare_and_swap_at_each_width() {
    each_memory(|mut rig, kind| {
        // Each differs from all ones only in its top byte.
        swaps(&mut rig, kind, u32::MAX, u32::MAX >> 1);
        swaps(&mut rig, kind, u64::MAX, u64::MAX >> 1);
        if rig.near.limits().cas16 {
            swaps(&mut rig, kind, u128::MAX, u128::MAX >> 1);
        }
    });
}

#[test]
fn fetch_and_add_wraps_within_its_width() {
    each_memory(|mut rig, kind| {
        let (memory, remote) = rig.expose(kind, 32);
        memory.write(0, &[0xff; 32]).unwrap();
        let old = rig.near.ok(Work::fetch_add(rig.near.holding(&[0; 4]), remote.at(0), 3_u32));
        assert_eq!((old, memory.word(0)), (vec![0xff; 4], 0xffff_ffff_0000_0002));
        let old =
            rig.near.ok(Work::fetch_add(rig.near.holding(&[0; 8]), remote.at(8), 1_u64 << 40));
        assert_eq!((old, memory.word(8)), (vec![0xff; 8], (1 << 40) - 1));
        assert_eq!(memory.word(16), u64::MAX);
    });
}

#[test]
fn a_stream_of_every_length_of_wqe_laps_the_ring_in_order() {
    each_memory(|mut rig, kind| {
        let (memory, remote) = rig.expose(kind, 256);
        let most = usize::from(rig.near.limits().max_inline);
        let (mut next, mut ended, mut model) = (0, Vec::new(), vec![0; 256]);
        while ended.len() < 40 {
            let mut batch = rig.near.pair.batch();
            while next < 200 {
                let data = noise(next, next * 37 % most + 1);
                let work = Work::put(&*data, remote.at(next % 48)).id(next as u64);
                if batch.post(if next % 5 == 4 { work } else { work.unsignalled() }).is_err() {
                    break;
                }
                model[next % 48..][..data.len()].copy_from_slice(&data);
                next += 1;
            }
            batch.ring();
            ended.push(rig.near.pair.wait(LONG).unwrap().ok().unwrap().id);
        }
        assert_eq!(ended, (4..200).step_by(5).collect::<Vec<_>>());
        assert_eq!(memory.to_vec(), model);
    });
}

#[test]
fn a_nop_completes_after_the_relaxed_work_before_it() {
    each_memory(|mut rig, kind| {
        let (memory, remote) = rig.expose(kind, 32);
        for byte in 0..32 {
            let put = Work::put(&[1], remote.at(byte)).relaxed().unsignalled();
            rig.near.pair.post(put).unwrap();
        }
        assert_eq!(rig.near.run(Work::nop()).ok().unwrap().opcode, Opcode::Nop);
        assert_eq!(memory.to_vec(), [1; 32]);
    });
}

#[test]
fn one_queue_reaches_many_segments_and_its_own_device() {
    each_rig(|mut rig| {
        let own = Memory::new(&rig.near.device, Kind::InPlace, 16, Rights::All);
        let (_, way) = rig.near.card(&own).reach(&rig.near.device);
        let mut all: Vec<_> = (0..20).map(|_| rig.expose(Kind::Allocated, 16)).collect();
        all.push((own, way));
        for round in 0..3 {
            for (add, (_, remote)) in (1_u64..).zip(&all) {
                assert_eq!(rig.near.pair.fetch_add(remote.at(0), add).unwrap(), round * add);
            }
        }
        assert!((1..).zip(&all).all(|(add, (memory, _))| memory.word(0) == 3 * add));
    });
}
