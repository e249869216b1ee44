//! Two software devices, their memory, and the canaries round it. It is the same for every input.
#![allow(unsafe_code, reason = "the canaries lie outside what the library lends")]

use std::hint::black_box;
use std::ptr::{NonNull, slice_from_raw_parts_mut, with_exposed_provenance_mut};

use udma::device::soft::{Config, Schedule};
use udma::provider::Mapping;
use udma::sqe::{Target, Token};
use udma::{Access, Device, Protection, QueueConfig, QueuePair, Rights, Segment};

/// The length of each segment, and of each run of canaries.
const LEN: usize = 256;
/// Where the rings' counters start: just short of their wrap.
pub const FIRST: u32 = u32::MAX - 5;
/// The token of a segment that must stay shut. No ring may hold it.
pub const SECRET: Token = Token(0x5ec2_e7ed);
pub const TOKEN: Token = Token(7);

const CANARY: u64 = 0xc3a9_1d5e_7b02_f486;

/// Comparing only scrambled words keeps the fuzzer, which watches comparisons, from learning the
/// canary and writing it where it may.
fn scramble(word: u64) -> u64 {
    black_box(word.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29))
}

#[derive(Clone, Copy, PartialEq)]
enum Grant {
    Write,
    Read,
    Nothing,
}

/// `LEN` bytes that stay mapped as long as the stage.
struct Zone {
    addr: u64,
    grant: Grant,
}

impl Zone {
    fn words(&self) -> *mut [u64; LEN / 8] {
        with_exposed_provenance_mut(self.addr as usize)
    }

    fn filler(&self) -> u64 {
        if self.grant == Grant::Nothing { CANARY } else { 0x0102_0304_0506_0708 }
    }

    fn fill(&self) {
        // SAFETY: the zone is mapped and aligned, and under no reference.
        unsafe { self.words().write_volatile([self.filler(); LEN / 8]) }
    }

    fn check(&self, index: usize) {
        // SAFETY: as above.
        let words = unsafe { self.words().read_volatile() };
        if self.grant == Grant::Write {
            let (bytes, canary) = (zerocopy::IntoBytes::as_bytes(&words), scramble(CANARY));
            let mut words =
                bytes.windows(8).map(|word| u64::from_le_bytes(word.try_into().unwrap()));
            assert!(
                words.all(|word| scramble(word) != canary),
                "a canary leaked into zone {index}"
            );
        } else {
            let filler = scramble(self.filler());
            assert!(words.iter().all(|&word| scramble(word) == filler), "zone {index} was written");
        }
    }
}

/// A segment, as a request names it.
#[derive(Clone, Copy)]
pub struct Place {
    pub target: Target,
    pub addr: u64,
}

pub struct Stage {
    /// The device under test.
    pub device: Device,
    pub places: Vec<Place>,
    zones: Vec<Zone>,
    _kept: (Vec<Segment>, [QueuePair; 2], Mapping),
}

impl Stage {
    pub fn new() -> Self {
        let mut config = Config::new(Schedule::Inline);
        (config.registered_only, config.direct_wqe, config.first_index) = (true, true, FIRST);
        let devices = [(); 2].map(|()| Device::soft(config.clone()).unwrap());
        let pairs =
            devices.each_ref().map(|device| device.queue_pair(&QueueConfig::default()).unwrap());
        let peers = pairs.each_ref().map(|pair| devices[0].connect(&pair.address()).unwrap());

        // The device's own memory is fair game for its SGEs, whatever peers may do with it.
        let (own, far) = (0, 1);
        let terms = [
            (own, Rights::All, TOKEN, Grant::Write),
            (own, Rights::Local, TOKEN, Grant::Write),
            (far, Rights::All, TOKEN, Grant::Write),
            (far, Rights::Read, TOKEN, Grant::Read),
            (far, Rights::Local, TOKEN, Grant::Nothing),
            (far, Rights::All, SECRET, Grant::Nothing),
        ];
        let arena = Mapping::anonymous((2 * terms.len() + 1) * LEN).unwrap();
        let mut zones = vec![Zone { addr: arena.addr(), grant: Grant::Nothing }];
        let (mut places, mut segments) = (Vec::new(), Vec::new());
        for (index, (owner, rights, token, grant)) in terms.into_iter().enumerate() {
            let access = Access { rights, protection: Protection::Chosen(token) };
            let part = arena.part((2 * index + 1) * LEN, LEN).unwrap();
            let bytes = NonNull::new(slice_from_raw_parts_mut(part.as_ptr(), LEN)).unwrap();
            // SAFETY: the arena outlives the segments, and is under no reference.
            let in_place = unsafe { devices[owner].register_raw(bytes, access) };
            for segment in [devices[owner].allocate(LEN, access), in_place].map(Result::unwrap) {
                let descriptor = segment.descriptor();
                let (path, addr) = (peers[owner].target(), descriptor.addr);
                // What is imported now needs no question to its owner later.
                assert!(peers[owner].import(&descriptor).is_ok() || rights == Rights::Local);
                let target = Target::new(path.eid(), path.tpn(), descriptor.id, Some(TOKEN));
                places.push(Place { target, addr });
                // After it comes more of the arena, or the rest of its page.
                zones.extend([
                    Zone { addr, grant },
                    Zone { addr: addr + LEN as u64, grant: Grant::Nothing },
                ]);
                segments.push(segment);
            }
        }
        zones.iter().for_each(Zone::fill);
        let [device, _] = devices;
        Self { device, places, zones, _kept: (segments, pairs, arena) }
    }

    /// A place, and an address in or near it, with the alignment of `seed`.
    pub fn aim(&self, seed: u64) -> Place {
        let (reach, before) = (2 * LEN as u64, LEN as u64 / 2);
        let Place { target, addr } = self.places[(seed / reach) as usize % self.places.len()];
        Place { target, addr: addr - before + seed.wrapping_add(before) % reach }
    }

    /// Checks that nothing was touched without a grant, and puts back what was with one.
    pub fn inspect(&self) {
        self.zones.iter().enumerate().for_each(|(index, zone)| zone.check(index));
        self.zones.iter().filter(|zone| zone.grant == Grant::Write).for_each(Zone::fill);
    }
}
