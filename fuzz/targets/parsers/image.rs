//! Table images: any bytes, or a sound image with damage.

use arbitrary::Arbitrary;
use udma::qp_table::image::layout::DeviceMeta;
use udma::qp_table::image::{DoorbellMode, Entry, Region, RingFacts, Shape};
use udma::qp_table::{Image, Kind};
use udma::sqe::{Counter, Depth, Id, Target};
use udma_fuzz::Damage;

use crate::check_message;

const BASE: u64 = 0x1000;

#[derive(Arbitrary, Debug)]
pub struct Input<'a> {
    is_relay: bool,
    /// The rank, the number of ranks, the heap's length and the image's address.
    meta: Option<(u32, u32, u64, u64)>,
    /// Words to put in place of others, since a pointer goes wrong in many bits at once.
    words: Vec<(u8, u64)>,
    damage: Damage,
    bytes: Option<&'a [u8]>,
}

fn sound(kind: Kind) -> Image {
    let mut addr = 1 << 32;
    let mut ring = || {
        addr += 1 << 20;
        RingFacts {
            id: Id::new((addr >> 20) as u32).unwrap(),
            addr,
            depth: Depth::new("ring", 64, 64).unwrap(),
            head: Counter(0),
            tail: Counter(0),
            doorbell: addr - 0x80,
            doorbell_mode: DoorbellMode::Memory,
        }
    };
    let entry = |_| {
        Ok(Entry {
            send: ring(),
            completions: ring(),
            cqes_requested: Counter(0),
            service_level: 0,
            result_cell: 1 << 31,
            region: Region { target: Target::default(), addr: 1 << 40, len: 1 << 20 },
        })
    };
    Image::from_fn(Shape { kind, me: 1, size: 3, qp_num: 1, heap_len: 1 << 20 }, entry).unwrap()
}

pub fn check(input: &Input) {
    let kind = if input.is_relay { Kind::Relay } else { Kind::Direct };
    let sound = sound(kind);
    let mut meta = sound.meta(BASE);
    if let Some((rank_id, rank_size, symmetric_size, qp_info_address)) = input.meta {
        meta = DeviceMeta { rank_id, rank_size, symmetric_size, qp_info_address, ..meta };
    }
    let mut damaged = sound.to_bytes(BASE).unwrap();
    input.damage.apply(&mut damaged);
    let words = damaged.as_chunks_mut().0;
    for &(at, word) in &input.words {
        words[usize::from(at) % words.len()] = word.to_le_bytes();
    }

    let image = match Image::parse(&meta, kind, input.bytes.unwrap_or(&damaged)) {
        Ok(image) => image,
        Err(error) => return check_message(error),
    };
    for (route, entry) in image.entries() {
        assert_eq!(image.entry(route).unwrap(), entry);
    }
    match image.clone().saturating_lengths().to_bytes(BASE) {
        Ok(bytes) => assert_eq!(Image::parse(&image.meta(BASE), kind, &bytes).unwrap(), image),
        Err(error) => check_message(error),
    }
}
