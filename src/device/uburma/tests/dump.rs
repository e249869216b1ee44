//! What the device adds to the state dump.

use strum::VariantArray;

use super::loopback;
use crate::Work;
use crate::device::uburma::Revision;
use crate::device::uburma::fake::{Fake, Setup, eid};

#[test]
fn a_dump_has_the_devices_indices_counters_and_events() {
    for &revision in Revision::VARIANTS {
        let registers = [((10, 40), 3), ((11, 7), 0x80)].into();
        let fake = Fake::new(Setup { registers, ..Setup::new(revision, 4096) });
        let (mut queue, _segment, remote) = loopback(&fake.open("udma0").unwrap());
        let id = queue.address().id;
        queue.put(b"done", remote.at(0)).unwrap();
        fake.announce(8, 2);
        fake.suspend(id, 4);
        (0..2).for_each(|_| queue.post(Work::nop()).unwrap());

        let (dump, port) = (queue.dump(), eid(0, 0));
        let indices =
            if revision == Revision::December2025 { "" } else { ", ci 1, pi 3 (16 bits)" };
        for expected in [
            format!("  on the device: suspended{indices}\n"),
            "error counters: lqc_ta_timeout_taack_cnt 0x3, lqc_ta_tqep_wqe_err 0x80\n".into(),
            format!(" ago at {port}: port_down 2\n"),
            format!(" ago at {port}: jetty_error of queue {id}\n"),
        ] {
            assert!(dump.contains(&expected), "{expected:?} is not in\n{dump}");
        }
        assert!(!dump.contains(&queue.address().token.unwrap().0.to_string()));
    }
}

#[test]
fn a_dump_keeps_the_latest_events_and_outlasts_any_refusal() {
    let fake = Fake::new(Setup::default());
    let (queue, ..) = loopback(&fake.open("udma0").unwrap());
    (0..100).for_each(|port| fake.announce(7, port));
    let dump = queue.dump();
    assert!(dump.contains("error counters: all 0\n") && dump.ends_with("port_up 99\n"), "{dump}");
    assert_eq!(dump.matches("port_up").count(), 16);

    let before = fake.calls().len();
    queue.dump();
    for call in 0..fake.calls().len() - before {
        fake.doom(fake.calls().len() + call);
        let dump = queue.dump();
        assert!(dump.contains("No space left") && dump.contains("port_up 99"), "{dump}");
    }
}
