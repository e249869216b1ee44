//! What the device says of itself, for the state dump. No trace shows these commands.

use std::collections::BTreeMap;

use zerocopy::{FromBytes, IntoBytes};

use super::commands::{ControlDriver, GetJettyOption, Handle, QueryJetty, zeroed};
use super::envelope::Channel;
use crate::error::Result;

const PRODUCER_INDEX: u64 = 0x10;
const CONSUMER_INDEX: u64 = 0x12;

/// The registers that explain one kind of failure, which are asked for by its causes.
struct Bank {
    opcode: u32,
    /// Only those that have registers of their own: on some kernels any other, and a query for all
    /// of them, follows a null pointer.
    causes: &'static [u32],
    /// The vendor's names, in the order of their numbers.
    names: &'static str,
}

const BANKS: [Bank; 2] = [
    // By the status of a failed WQE: a local length or access, a response's length, a remote
    // access, a time-out, and a missing receive.
    Bank {
        opcode: 10,
        causes: &[2, 4, 5, 8, 9, 10],
        names: "tpp2tqem_wr_cnt device_ras_status_2 rxdma_wr_payl_axi_err \
            rxdma_head_split_err_flag0 rxdma_head_split_err_flag1 rxdma_head_split_err_flag2 \
            rxdma_head_split_err_flag3 tp_rcp_inner_alm twp_ae_dfx pa_out_pkt_err_cnt \
            tp_dam_axi_alarm tp_dam_vft_bt_alarm tp_eum_axi_alarm tp_eum_vft_bt_alarm \
            tp_tpmm_axi_alarm tp_tpmm_vft_bt_alarm tp_tpgcm_axi_alarm tp_tpgcm_vft_bt_alarm \
            twp_alm tp_rwp_inner_alm twp_dfx21 lqc_ta_rnr_tanack_cnt fvt rqmt0 rqmt1 rqmt2 rqmt3 \
            rqmt4 rqmt5 rqmt6 rqmt7 rqmt8 rqmt9 rqmt10 rqmt11 rqmt12 rqmt13 rqmt14 rqmt15 \
            proc_error_alm lqc_ta_timeout_taack_cnt tp_rrp_err_flg_0",
    },
    // By event: an error of a CQ, and of a send queue.
    Bank {
        opcode: 11,
        causes: &[0, 1],
        names: "tp_rrp_flush_timer_pkt_cnt tpp_dfx5 twp_ae_dfx tp_rrp_err_flg_0 tp_rrp_err_flg_1 \
            tp_rwp_inner_alm tp_rcp_inner_alm lqc_ta_tqep_wqe_err lqc_ta_cqm_cqe_inner_alarm",
    },
];

/// Where the kernel is to put a bank's registers. Older revisions read less of it.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Readout {
    numbers: u64,
    values: u64,
    count: u32,
    reserved: [u32; 9],
}

/// Lets the kernel write to `place` during the next command.
fn lend<T: FromBytes + IntoBytes + ?Sized>(place: &mut T) -> u64 {
    place.as_mut_bytes().as_mut_ptr().expose_provenance() as u64
}

/// A jetty's state, and its indices as far as the device counts them.
pub(super) fn jetty(channel: &Channel, handle: Handle) -> Result<String> {
    let state = channel.call(QueryJetty { handle })?.state;
    let name = ["reset", "ready", "suspended", "error"].get(state as usize);
    let state = name.map_or_else(|| format!("state {state}"), ToString::to_string);
    if !channel.revision.dialect().tells_indices {
        return Ok(state);
    }
    let index = |option| {
        let mut index = 0_u16;
        let (buffer, len) = (lend(&mut index), size_of::<u16>() as u32);
        channel.call(GetJettyOption { handle, option, buffer, len, ..zeroed() }).map(|_| index)
    };
    Ok(format!("{state}, ci {}, pi {} (16 bits)", index(CONSUMER_INDEX)?, index(PRODUCER_INDEX)?))
}

/// The device's error counters and alarms that are not 0.
pub(super) fn counters(channel: &Channel) -> Result<String> {
    let mut raised = BTreeMap::new();
    for (bank, [in_len, out_len]) in BANKS.iter().zip(channel.revision.dialect().counter_queries) {
        let names: Vec<_> = bank.names.split_whitespace().collect();
        for &cause in bank.causes {
            let mut query = [0; 10];
            query[0] = cause;
            let (mut numbers, mut values) = (vec![0_u32; names.len()], vec![0_u32; names.len()]);
            let mut readout = Readout {
                numbers: lend(&mut numbers[..]),
                values: lend(&mut values[..]),
                count: names.len() as u32,
                ..zeroed()
            };
            let (in_addr, out_addr, opcode) = (lend(&mut query), lend(&mut readout), bank.opcode);
            channel.call(ControlDriver {
                in_addr,
                in_len,
                opcode,
                out_addr,
                out_len,
                ..zeroed()
            })?;
            let registers = numbers.into_iter().zip(values).take(readout.count as usize);
            raised.extend(registers.filter(|&(_, value)| value != 0).map(|(number, value)| {
                (names.get(number as usize).copied().unwrap_or("unknown"), value)
            }));
        }
    }
    let raised: Vec<_> = raised.iter().map(|(name, value)| format!("{name} {value:#x}")).collect();
    Ok(if raised.is_empty() { "all 0".into() } else { raised.join(", ") })
}
