//! From what a device reports to what the driver may ask of it.

use std::num::NonZeroU8;

use super::commands::{Attributes, RELIABLE_MESSAGE};
use super::context::Features;
use super::name::{Name, Transport};
use crate::error::Result;
use crate::sqe::{Depth, Limits, MAX_BLOCKS};

const FEATURE_CTP: u32 = 1 << 18;
const ATOMIC_CAS: u32 = 1 << 0;
const ATOMIC_FAA: u32 = 1 << 2;
/// The longest transfer that any source has seen a device take.
const MAX_TRANSFER: u64 = 256 << 20;
/// The most entries whose consumer index a CQ's 22-bit record tells apart.
const MAX_CQ_DEPTH: u32 = 1 << 21;

/// What each queue of a device is created with.
#[derive(Clone, Copy, Debug)]
pub(super) struct Capabilities {
    pub(super) transport: Transport,
    /// A priority whose service level carries the transport.
    pub(super) priority: u8,
    pub(super) limits: Limits,
    pub(super) max_send_depth: u32,
    pub(super) max_receive_depth: u32,
    pub(super) max_cq_depth: u32,
    pub(super) receive_sges: NonZeroU8,
}

/// The blocks that the kernel sets aside for each request of a send ring.
pub(super) fn blocks_per_request(sges: u8, inline: u8) -> u32 {
    let room = u32::from(sges.max(inline.div_ceil(16)).max(1));
    (2 + room / 4).min(MAX_BLOCKS as u32)
}

impl Capabilities {
    pub(super) fn new(name: &Name, device: &Attributes, context: Features) -> Result<Self> {
        if u32::from(device.trans_mode) & RELIABLE_MESSAGE == 0 {
            return Err(name.refuse("it lacks the reliable-message mode; use another device"));
        }
        let offered = [Transport::Ctp, Transport::Rtp]
            .into_iter()
            .filter_map(|transport| Some((transport, priority(device, transport)?)));
        let (transport, priority) = offered
            .clone()
            .find(|&(transport, _)| name.transport.is_none_or(|named| named == transport))
            .ok_or_else(|| match offered.clone().next() {
                Some((other, _)) => name.refuse(format!("it offers only transport={other}")),
                None => name.refuse("it offers neither CTP nor RTP; check the fabric's settings"),
            })?;

        let at_least = |what: &str, value: u64, min: u64| match value >= min {
            true => Ok(value),
            false => Err(name.refuse(format!("its {what} is {value}, and must be at least {min}"))),
        };
        let count = |what, value: u32, max: u8| {
            let count = at_least(what, value.into(), 1)?.min(max.into());
            Ok::<_, crate::Error>(NonZeroU8::new(count as u8).unwrap_or(NonZeroU8::MIN))
        };
        let depth = |what, value: u64, max: u32| {
            at_least(what, value, Depth::MIN.into())
                .map(|value| max.min(1 << value.ilog2().min(31)))
        };

        let has = |feature, size: u32, needed| device.atomic_feat & feature != 0 && size >= needed;
        let transfer = device.max_read_size.min(device.max_write_size).into();
        // A kernel that sets no limit of their own on reads and writes holds them to that of sends.
        let transfer = if transfer == 0 { device.max_msg_size } else { transfer };
        let limits = Limits {
            max_transfer: at_least("longest transfer", transfer, 16)?.min(MAX_TRANSFER),
            max_message: device.max_msg_size.min(transport.max_message()),
            max_inline: device.max_jfs_inline_len.min(Limits::FORMAT.max_inline.into()) as u8,
            max_sges: count("number of SGEs", device.max_jfs_sge, Limits::FORMAT.max_sges.get())?,
            reduce: context.reduce,
            cas: has(ATOMIC_CAS, device.max_cas_size, 8),
            cas16: has(ATOMIC_CAS, device.max_cas_size, 16),
            faa: has(ATOMIC_FAA, device.max_fetch_and_add_size, 8),
            atomic_add: context.atomic_add,
        };
        let blocks = blocks_per_request(limits.max_sges.get(), limits.max_inline);
        let send_blocks = u64::from(device.max_jfs_depth) * u64::from(blocks.next_power_of_two());
        let sges = device.max_jfr_sge.min(context.receive_sges);
        Ok(Self {
            transport,
            priority,
            limits,
            max_send_depth: depth("deepest send ring", send_blocks, Depth::MAX_QUEUE)?,
            max_receive_depth: depth("deepest RQ", device.max_jfr_depth.into(), Depth::MAX_QUEUE)?,
            max_cq_depth: depth("deepest CQ", device.max_jfc_depth.into(), MAX_CQ_DEPTH)?,
            receive_sges: count(
                "number of SGEs in a receive",
                sges.checked_ilog2().map_or(0, |bits| 1 << bits),
                16,
            )?,
        })
    }
}

/// The priority to use with `transport`, if the device has that transport. Older kernels report
/// neither transports nor priorities.
fn priority(device: &Attributes, transport: Transport) -> Option<u8> {
    let bit = 1 << transport.number();
    let is_offered = match device.rm_tp_cap {
        0 => transport == Transport::Rtp || device.feature & FEATURE_CTP != 0,
        offered => offered & bit != 0,
    };
    let carried = device.priority_info.map(|[_service_level, transports]| transports);
    let first = |fits: &dyn Fn(u32) -> bool| carried.into_iter().position(fits);
    let found = first(&|mask| mask == bit).or_else(|| first(&|mask| mask & bit != 0));
    found.or((carried == [0; 16]).then_some(0)).filter(|_| is_offered).map(|index| index as u8)
}
