//! Finding devices, reading their names, telling revisions apart, and saying why one is of no use.

use std::fs::File;
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use strum::VariantArray;

use super::assert_says;
use crate::device::uburma::fake::{Fake, Setup, eid};
use crate::device::uburma::kernel::{Kernel, Linux};
use crate::device::uburma::survey::survey_on;
use crate::device::uburma::{PortState, Revision, Transport, Uburma};
use crate::provider::GroupSpec;
use crate::sqe::{Counter, Depth};

fn with_files(files: &[(&str, &str)]) -> Setup {
    let mut setup = Setup::default();
    setup.sysfs.extend(files.iter().map(|&(path, text)| (path.into(), format!("{text}\n"))));
    setup
}

#[test]
fn each_revision_is_found_by_probing_or_taken_as_named() {
    for &revision in Revision::VARIANTS {
        let fake = Fake::new(Setup::new(revision, 4096));
        let opened = survey_on(&fake.host).unwrap().remove(0).opened.unwrap();
        assert_eq!((opened.revision, opened.transport), (revision, Transport::Ctp));
        assert_eq!((opened.info.max_send_depth, opened.info.max_cq_depth), (32768, 1 << 20));
        fake.open(&format!("udma0,revision={revision}")).unwrap();
        fake.assert_clean();
    }
}

#[test]
fn a_kernel_that_fits_no_revision_is_refused() {
    let none = "none of the revisions";
    for (revision, reply, name, words) in [
        (Revision::July2026, 56, "udma0", "a context in 56 bytes"),
        (Revision::July2026, 48, "udma0", none),
        (Revision::July2026, 72, "udma0", none),
        (Revision::B081, 64, "udma0", none),
        (Revision::B081, 48, "udma0,revision=2026-07", "not of revision 2026-07"),
        (Revision::July2026, 64, "udma0,revision=25.12.0.b081", "not of revision"),
        (Revision::December2025, 24, "udma0,revision=2026-07", "a context in 24 bytes"),
    ] {
        let fake = Fake::new(Setup { context_reply: Some(reply), ..Setup::new(revision, 4096) });
        assert_says(fake.open(name), words);
        fake.assert_clean();
    }
    let mixed = Fake::new(Setup { context_reply: Some(64), ..Setup::new(Revision::B081, 4096) });
    mixed.open("udma0,revision=v25.12.0.B081").unwrap();
}

#[test]
fn a_name_selects_the_eid_and_the_transport() {
    let fake = Fake::new(Setup::default());
    for (name, eid, max_message) in [
        ("udma0", eid(0, 0), 4096),
        ("udma2,eid=1", eid(2, 1), 4096),
        (" UDMA1 , Transport=RTP, eid=::DF00:112,", eid(1, 1), 65536),
    ] {
        let info = fake.open(name).unwrap().info().clone();
        assert_eq!((info.eid, info.limits.max_message), (eid, max_message));
        let again = fake.open(&info.name).unwrap().info().clone();
        assert_eq!((again.eid, again.limits), (info.eid, info.limits));
    }
    assert_says(fake.open("udma9"), "use one of udma0, udma1, udma2, soft, ");
    assert_says(fake.open("../udma0"), "no such device");
    assert_says(fake.open("udma0,eid=2"), "no such EID");
    assert_says(fake.open("udma0,transport=utp"), "\"transport=utp\" is not an option");
}

#[test]
#[expect(unsafe_code, reason = "it reads a record as the device would")]
fn a_cqs_index_is_written_with_the_bits_that_the_name_asks_for() {
    let fake = Fake::new(Setup::default());
    let depth = Depth::new("CQ", 64, 64).unwrap();
    for (name, expected) in [("udma0", 1), ("udma0,cq-bits=22", 1), ("udma0,cq-bits=24", 0xc0_0001)]
    {
        let device = fake.open(&fake.open(name).unwrap().info().name).unwrap();
        let spec = GroupSpec { send_depth: depth, receive_depth: depth, events: false };
        let group = device.provider().create_group(spec).unwrap();
        for record in [&group.send.record, &group.receive.record] {
            record.consumed(Counter(0x1c0_0001));
            let word = std::ptr::with_exposed_provenance::<u32>(record.addr() as usize);
            // SAFETY: the record keeps its word mapped, and nothing else writes it.
            assert_eq!(unsafe { word.read() }, expected, "{name}");
        }
    }
    assert_says(fake.open("udma0,cq-bits=23"), "cq-bits=22|24");
}

#[test]
fn a_device_without_ctp_uses_rtp() {
    for (revision, attribute) in
        [(Revision::July2026, ("rm_tp_cap", 1)), (Revision::December2025, ("feature", 0))]
    {
        let fake = Fake::new(Setup { attributes: vec![attribute], ..Setup::new(revision, 4096) });
        assert_eq!(fake.open("udma0").unwrap().info().name, "udma0,eid=0,transport=rtp");
        assert_says(fake.open("udma0,transport=ctp"), "offers only transport=rtp");
    }
}

#[test]
fn the_listing_says_why_a_device_cannot_be_used_and_the_default_passes_it_over() {
    let locked = |node, errno| Setup { locked: Some((node, errno)), ..Setup::default() };
    let no_eid = [("udma0/eids/eid0", "::"), ("udma0/eids/eid1", "::")];
    for (setup, words) in [
        (with_files(&[("udma0/port0/state", "1")]), "port 0 is down; check the link"),
        (with_files(&[("udma0/driver_name", "ub_agg")]), "its driver is \"ub_agg\""),
        (with_files(&no_eid), "no EID in this network namespace"),
        (with_files(&[("udma0/port_count", "many")]), "port_count: it holds \"many\\n\""),
        (locked("/dev/uburma/udma0", Errno::EACCES), "give this user the right"),
        (locked("/dev/uburma/udma0", Errno::ENOENT), "load the module"),
    ] {
        let fake = Fake::new(setup);
        let [first, second, _] = survey_on(&fake.host).unwrap().try_into().unwrap();
        assert_says(first.opened, words);
        assert_eq!((second.ports, second.eids[1].eid), (vec![PortState::Active], eid(1, 1)));
        assert_eq!(Uburma::open_any_on(&fake.host).unwrap().info.eid, eid(1, 0));
        fake.assert_clean();
    }
}

#[test]
fn a_host_with_nothing_usable_has_no_default() {
    let reporting = |name, value| Setup { attributes: vec![(name, value)], ..Setup::default() };
    for (setup, words) in [
        (Setup { sysfs: [].into(), ..Setup::default() }, "load the modules"),
        (Setup { locked: Some(("/dev/ummu/tid", Errno::EEXIST)), ..Setup::default() }, "vendor's"),
        (Setup { context_flags: 128, ..Setup::default() }, "CQEs have 128 bytes"),
        (reporting("trans_mode", 6), "reliable-message mode"),
        (reporting("max_jfr_depth", 0), "deepest RQ is 0"),
        (reporting("max_jfs_sge", 0), "number of SGEs is 0"),
    ] {
        let fake = Fake::new(setup);
        assert_says(survey_on(&fake.host).and_then(|mut all| all.remove(0).opened), words);
        assert!(Uburma::open_any_on(&fake.host).is_none());
        fake.assert_clean();
    }
}

#[test]
fn linux_maps_shared_pages_and_never_replaces_a_mapping() {
    let page = Linux.page_size();
    let file = File::from(memfd_create("pages", MFdFlags::MFD_CLOEXEC).unwrap());
    file.set_len(2 * page as u64).unwrap();
    let whole = Linux.map(file.as_fd(), 0, 2 * page, None).unwrap();
    // Far from where the kernel puts the mappings of other threads.
    let free = 0x30_0000_0000;
    let placed = Linux.map(file.as_fd(), page as u64, page, Some(free)).unwrap();
    placed.bytes().write(0, &[7]).unwrap();
    assert_eq!((placed.addr(), whole.bytes().to_vec()[page]), (free, 7));
    assert!(Linux.map(file.as_fd(), 0, page, Some(free)).is_err());
    drop(placed);
    assert!(Linux.map(file.as_fd(), 0, page, Some(free)).is_ok());
}
