//! What holds for all requests and for all bytes.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use strum::VariantArray;
use udma::cq::{Cqe, Entry, Status};
use udma::sqe::{
    Block, Decoded, Eid, Element, Flags, Id, JettyType, Key, Op, Opcode, Operator, Order, Payload,
    Position, Reduce, Request, Sge, Signal, Target, Token, Tpn,
};
use zerocopy::{IntoBytes, transmute};

use crate::encode;

/// Keeps addresses aligned for the widest atomic.
const ALIGNED: u64 = !15;

/// Raw material, from which [`Parts::valid_request`] cuts a request for its opcode.
#[derive(Debug)]
struct Parts {
    opcode: Opcode,
    flags: Flags,
    jetty_type: JettyType,
    reduce: Option<Reduce>,
    sges: Vec<Sge>,
    inline: Option<Vec<u8>>,
    wide: [u128; 3],
    words: [u64; 3],
    small: [u32; 7],
}

fn flags() -> impl Strategy<Value = Flags> {
    (select(Order::VARIANTS), any::<[bool; 4]>()).prop_map(
        |(order, [comp_order, fence, solicited, cqe])| Flags {
            order,
            comp_order,
            fence,
            solicited,
            cqe,
        },
    )
}

fn parts() -> impl Strategy<Value = Parts> {
    let opcodes: Vec<_> = Opcode::VARIANTS.iter().copied().filter(|op| op.has_layout()).collect();
    let reduce = (select(Element::VARIANTS), select(Operator::VARIANTS))
        .prop_map(|(element, operator)| Reduce { element, operator });
    let sge = (any::<u64>(), 4..=u32::MAX).prop_map(|(addr, len)| Sge::new(addr & ALIGNED, len));
    let payloads = (vec(sge, 0..=13), proptest::option::of(vec(any::<u8>(), 0..=208)));
    let names = (select(opcodes), flags(), select(JettyType::VARIANTS));
    (names, proptest::option::of(reduce), payloads, any::<([u128; 3], [u64; 3], [u32; 7])>())
        .prop_map(|((opcode, flags, jetty_type), reduce, (sges, inline), (wide, words, small))| {
            Parts { opcode, flags, jetty_type, reduce, sges, inline, wide, words, small }
        })
}

impl Parts {
    fn valid_request(&mut self) -> Request<'_> {
        let Self { opcode, flags, wide: [eid, compare, swap], words: [addr, addr2, value], .. } =
            *self;
        let [tpn, id, token, id2, token2, hint, choice] = self.small;
        let (addr, addr2) = (addr & ALIGNED, addr2 & ALIGNED);
        let packed = opcode == Opcode::WriteAtomicAdd;
        let token2 = Token(if packed { token2 >> 8 } else { token2 });
        let key = Key { id: Id::new(id2 >> 12).unwrap(), token: token2 };
        let signal = Signal { key, addr: addr2, value };
        let mut only_sge = |len| self.sges = vec![Sge::new(addr2, len)];
        let op = match opcode {
            Opcode::Send => Op::Send,
            Opcode::SendImm => Op::SendImm { imm: value },
            Opcode::SendInv => Op::SendInv { invalidate: key },
            Opcode::Write => Op::Write { addr },
            Opcode::WriteImm => Op::WriteImm { addr, imm: value, receiver: key },
            Opcode::WriteNotify => Op::WriteNotify { addr, notify: signal },
            Opcode::Read => Op::Read { addr },
            Opcode::Cas => {
                let width = 4 << (choice % 3);
                only_sge(width);
                let spare = 128 - 8 * width;
                Op::Cas { addr, compare: compare >> spare, swap: swap >> spare }
            }
            Opcode::Faa => {
                let width = 4 << (choice % 2);
                only_sge(width);
                Op::Faa { addr, add: value >> (64 - 8 * width) }
            }
            Opcode::WriteAtomicAdd => {
                only_sge(choice >> 14);
                Op::WriteAtomicAdd { addr, add: signal }
            }
            _ => return Request::nop().with_flags(flags),
        };
        let reduce = self.reduce.filter(|_| opcode.can_reduce());
        let element = reduce.map_or(1, |reduce| reduce.element.bytes());
        let payload = if let (Some(bytes), Some(max)) = (&self.inline, opcode.max_inline()) {
            Payload::Inline(&bytes[..bytes.len() % (max + 1) / element * element])
        } else {
            self.sges.truncate(opcode.max_sges());
            self.sges.iter_mut().for_each(|sge| sge.len -= sge.len % element as u32);
            Payload::Sges(&self.sges)
        };
        let eid = Eid(if packed { eid >> 96 } else { eid });
        let token = (hint > u32::MAX / 2).then_some(Token(token));
        let target =
            Target::new(eid, Tpn::new(tpn >> 8).unwrap(), Id::new(id >> 12).unwrap(), token)
                .with_jetty_type(self.jetty_type)
                .with_hint(hint as u8);
        Request { op, target, payload, flags, reduce }
    }
}

/// Random blocks. Most get a known opcode and small counts, or few would pass the first checks.
fn blocks() -> impl Strategy<Value = Vec<Block>> {
    let plausible = (select(Opcode::VARIANTS), 0..56_u8, 0..15_u8, select(&[0, 4, 8, 16_u64][..]));
    let random = vec(any::<[u64; 8]>().prop_map(Block), 0..=5);
    (random, proptest::option::weighted(0.9, plausible)).prop_map(|(mut blocks, plausible)| {
        if let (Some(first), Some((opcode, inline_len, sges, len))) =
            (blocks.first_mut(), plausible)
        {
            first.0[6] = len;
            let bytes = first.as_mut_bytes();
            [bytes[5], bytes[7], bytes[11], bytes[36]] = [opcode as u8, inline_len, sges, 0];
        }
        blocks
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(0x7564_6d61),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_valid_request_survives_a_round_trip(mut parts in parts(), shift in 6..=15_u32, pi: u32) {
        let request = parts.valid_request();
        let wqe = request.encode(Position::new(1 << shift, pi)?)?;
        let decoded = Decoded::new(wqe.blocks())?;
        prop_assert_eq!(decoded.request(), request);
        prop_assert_eq!(wqe.blocks()[0].wqe_blocks(), Ok(wqe.blocks().len()));
        prop_assert_eq!(wqe.blocks()[0].control().owner(), (pi >> shift) % 2 == 0);
        prop_assert_eq!(wqe.doorbell().0, pi.wrapping_add(wqe.blocks().len() as u32));
    }

    #[test]
    fn any_blocks_decode_or_are_refused(blocks in blocks()) {
        if let Ok(decoded) = Decoded::new(&blocks) {
            // Nothing beyond the WQE's own blocks has a say.
            let own = Decoded::new(&blocks[..blocks[0].wqe_blocks()?])?;
            prop_assert_eq!(own.request(), decoded.request());
            if let Ok(wqe) = encode(decoded.request()) {
                prop_assert_eq!(encode(Decoded::new(wqe.blocks())?.request())?, wqe);
            }
        }
    }

    #[test]
    fn any_cqe_is_refused_or_survives_a_round_trip(
        words: [u64; 8],
        status in proptest::option::weighted(0.9, select(&Status::DEFINED[..])),
        byte_count in proptest::option::of(0..24_u32),
    ) {
        let mut cqe: Cqe = transmute!(words);
        if let Some((code, subcode)) = status.map(Status::codes) {
            cqe.head = { cqe.head }.with_status(code).with_substatus(subcode);
        }
        cqe.byte_count = byte_count.unwrap_or(cqe.byte_count);
        if let Ok(entry) = Entry::decode(&cqe) {
            prop_assert_eq!(Entry::decode(&entry.encode()), Ok(entry));
        }
    }
}
