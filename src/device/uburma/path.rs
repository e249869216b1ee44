//! Reaching a peer: a transport path to its port, which then serves every queue and segment there.

use std::io;
use std::sync::Arc;

use super::Transport;
use super::commands::{
    ExchangeTpInfo, GetTpList, ImportJetty, ORDER_BY_INITIATOR, RELIABLE_MESSAGE, TpInfo,
    UnimportJetty, zeroed,
};
use super::context::{Context, Undo};
use crate::error::{Error, Result};
use crate::provider::QueueAddress;
use crate::sqe::Tpn;

/// What is imported is a jetty, not a bare receive queue or a group.
const JETTY: u32 = 1;

pub(super) struct Path {
    pub(super) tpn: Tpn,
    _unimport: Undo,
}

impl Path {
    /// `tx_psn` is the sequence number of the first packet.
    pub(super) fn open(
        context: &Arc<Context>,
        transport: Transport,
        peer: &QueueAddress,
        tx_psn: u32,
    ) -> Result<Self> {
        let unreachable = |error| match error {
            Error::System { action, cause } => {
                let cause = io::Error::new(cause.kind(), format!("cannot {action}: {cause}"));
                Error::Unreachable { eid: peer.eid, cause }
            }
            other => other,
        };
        let (channel, flag, trans_mode) =
            (&context.channel, transport.path_flag(), RELIABLE_MESSAGE);
        let (local_eid, peer_eid) = (context.eid.0.to_be_bytes(), peer.eid.0.to_be_bytes());

        let find = GetTpList { flag, trans_mode, local_eid, peer_eid, tp_cnt: 1, ..zeroed() };
        let found = channel.call(find).map_err(unreachable)?;
        if found.tp_cnt == 0 {
            let cause = io::Error::other(format!("the fabric has no {transport} path to it"));
            return Err(Error::Unreachable { eid: peer.eid, cause });
        }
        let tp_handle = found.tp_handle[0];
        let TpInfo { peer_tp_handle, rx_psn } = match transport {
            Transport::Ctp => zeroed(),
            Transport::Rtp => channel
                .call(ExchangeTpInfo { flag, trans_mode, local_eid, peer_eid, tp_handle, tx_psn })
                .map_err(unreachable)?,
        };
        let imported = channel.call(ImportJetty {
            eid: peer_eid,
            id: peer.id.get(),
            flag: ORDER_BY_INITIATOR << 3 | u32::from(peer.token.is_some()),
            token: peer.token.unwrap_or_default().0,
            trans_mode,
            kind: JETTY,
            tp_type: transport.number(),
            tp_handle,
            peer_tp_handle,
            tx_psn,
            rx_psn,
            ..zeroed()
        })?;
        Ok(Self {
            _unimport: context.undo(UnimportJetty { handle: imported.handle }),
            tpn: Tpn::new(imported.tpn)?,
        })
    }
}
