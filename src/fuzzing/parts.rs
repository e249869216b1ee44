//! The values that requests and completions are made of, from a fuzzer's bytes.

use arbitrary::{Arbitrary, Result, Unstructured};
use strum::VariantArray;

use super::{Direction, OwnedPayload, OwnedRequest};
use crate::cq::{Arrival, Cqe, Entry, InlineData, Side, Status};
use crate::sqe::{
    BLOCK_BYTES, Block, Depth, Eid, Element, Flags, Id, JettyType, Key, Op, Opcode, Operator,
    Order, Position, Reduce, Sge, Signal, Target, Token, Tpn,
};

macro_rules! generators {
    ($u:ident; $($type:ty => $value:expr,)*) => {$(
        impl<'a> Arbitrary<'a> for $type {
            fn arbitrary($u: &mut Unstructured<'a>) -> Result<Self> {
                Ok($value)
            }
        }
    )*};
}

generators! { u;
    Element => *u.choose(Self::VARIANTS)?,
    JettyType => *u.choose(Self::VARIANTS)?,
    Opcode => *u.choose(Self::VARIANTS)?,
    Operator => *u.choose(Self::VARIANTS)?,
    Order => *u.choose(Self::VARIANTS)?,
    Status => *u.choose(&Self::DEFINED)?,
    Direction => *u.choose(&[Self::Send, Self::Receive])?,
    Eid => Self(u.arbitrary()?),
    Id => Self::from_bits(u.arbitrary()?),
    Tpn => Self::from_bits(u.arbitrary()?),
    Token => Self(u.arbitrary()?),
    Key => Self { id: u.arbitrary()?, token: u.arbitrary()? },
    Sge => Self::new(u.arbitrary()?, u.arbitrary()?),
    Signal => Self { key: u.arbitrary()?, addr: u.arbitrary()?, value: u.arbitrary()? },
    Reduce => Self { element: u.arbitrary()?, operator: u.arbitrary()? },
    Block => Self(u.arbitrary()?),
    Cqe => zerocopy::transmute!(u.arbitrary::<[u8; BLOCK_BYTES]>()?),
    Position => position(u)?,
    Op => op(u.arbitrary()?, u)?,
    Side => side(u)?,
    Entry => entry(u)?,
    Target => Self::new(u.arbitrary()?, u.arbitrary()?, u.arbitrary()?, u.arbitrary()?)
        .with_jetty_type(u.arbitrary()?)
        .with_hint(u.arbitrary()?),
    Flags => Self {
        order: u.arbitrary()?,
        comp_order: u.arbitrary()?,
        fence: u.arbitrary()?,
        solicited: u.arbitrary()?,
        cqe: u.arbitrary()?,
    },
    Arrival => match u.choose_index(4)? {
        0 => Self::Send,
        1 => Self::SendImm(u.arbitrary()?),
        2 => Self::SendInv(u.arbitrary()?),
        _ => Self::WriteImm(u.arbitrary()?),
    },
    // A little longer than any opcode allows.
    OwnedPayload => match u.arbitrary()? {
        false => Self::Sges(list(u, 15)?),
        true => Self::Inline(list(u, 224)?),
    },
    OwnedRequest => Self {
        op: u.arbitrary()?,
        flags: u.arbitrary()?,
        reduce: u.arbitrary()?,
        payload: u.arbitrary()?,
        target: u.arbitrary()?,
    },
}

/// Up to `max` values, with every length as likely as any other.
fn list<'a, T: Arbitrary<'a>>(u: &mut Unstructured<'a>, max: usize) -> Result<Vec<T>> {
    (0..u.int_in_range(0..=max)?).map(|_| u.arbitrary()).collect()
}

fn position(u: &mut Unstructured<'_>) -> Result<Position> {
    let depth = 1 << u.int_in_range(Depth::MIN.ilog2()..=Depth::MAX_QUEUE.ilog2())?;
    Position::new(depth, u.arbitrary()?).map_err(|_| arbitrary::Error::IncorrectFormat)
}

fn op(opcode: Opcode, u: &mut Unstructured<'_>) -> Result<Op> {
    let addr = u.arbitrary()?;
    Ok(match opcode {
        Opcode::Send => Op::Send,
        Opcode::SendImm => Op::SendImm { imm: u.arbitrary()? },
        Opcode::SendInv => Op::SendInv { invalidate: u.arbitrary()? },
        Opcode::Write => Op::Write { addr },
        Opcode::WriteImm => Op::WriteImm { addr, imm: u.arbitrary()?, receiver: u.arbitrary()? },
        Opcode::WriteNotify => Op::WriteNotify { addr, notify: u.arbitrary()? },
        Opcode::Read => Op::Read { addr },
        Opcode::Cas => Op::Cas { addr, compare: u.arbitrary()?, swap: u.arbitrary()? },
        Opcode::Swap => Op::Swap { addr },
        Opcode::Store => Op::Store { addr },
        Opcode::Load => Op::Load { addr },
        Opcode::Faa => Op::Faa { addr, add: u.arbitrary()? },
        Opcode::Nop => Op::Nop,
        Opcode::WriteAtomicAdd => Op::WriteAtomicAdd { addr, add: u.arbitrary()? },
    })
}

fn side(u: &mut Unstructured<'_>) -> Result<Side> {
    Ok(match u.choose_index(3)? {
        0 => Side::Send { user_data: u.arbitrary()? },
        1 => Side::FlushDone { user_data: u.arbitrary()? },
        _ => {
            let arrival: Arrival = u.arbitrary()?;
            let inline = match u.arbitrary()? {
                true => InlineData::new(arrival, &list(u, arrival.max_inline())?),
                false => None,
            };
            Side::Receive { arrival, inline }
        }
    })
}

fn entry(u: &mut Unstructured<'_>) -> Result<Entry> {
    let side = u.arbitrary()?;
    Ok(Entry {
        side,
        status: u.arbitrary()?,
        entry_idx: u.arbitrary()?,
        byte_count: match side {
            Side::Receive { inline: Some(message), .. } => message.len() as u32,
            _ => u.arbitrary()?,
        },
        owner: u.arbitrary()?,
        is_jetty: u.arbitrary()?,
        local_id: u.arbitrary()?,
        remote_eid: u.arbitrary()?,
        remote_id: u.arbitrary()?,
        tpn: u.arbitrary()?,
    })
}
