//! The kernel's commands and the driver's blobs, as data. Names follow the vendor's library.
//!
//! Inputs are numbered from 0 and outputs from 128, in the order given. The kernel insists on
//! every attribute that it knows, so those that we never set or read are here too.
#![allow(dead_code, reason = "the kernel reads and writes the fields that we do not")]

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::envelope::{Blobs, Command, DEVICE, EVENT, Field, Fields, commands};

/// An EID in the order in which it is printed.
pub(super) type RawEid = [u8; 16];
/// The kernel's name for an object of a context.
pub(super) type Handle = u64;
/// One word for each of 8 ports, 20 bytes apart.
type PerPort = [[u32; 5]; 8];
const PER_PORT: (usize, usize) = (8, 4);

/// The transport mode in which one queue reaches any peer, reliably.
pub(super) const RELIABLE_MESSAGE: u32 = 1;
/// The order that goes with it: the initiator keeps it, as each WQE's flags ask.
pub(super) const ORDER_BY_INITIATOR: u32 = 2;
/// The `mask` of a change of state.
pub(super) const STATE: u32 = 2;

commands! {
    CreateContext = DEVICE 1, "create a context"
        { eid: RawEid, eid_index: u32, blobs: Blobs }
        -> ContextCreated { async_fd: i32, blobs: Blobs }

    AllocTokenId = DEVICE 2, "allocate a token id"
        { blobs: Blobs, flag: u32 }
        -> TokenIdAllocated { token_id: u32, handle: Handle, blobs: Blobs }

    FreeTokenId = DEVICE 3, "free a token id"
        { handle: Handle, token_id: u32, blobs: Blobs }
        -> TokenIdFreed {}

    RegisterSegment = DEVICE 4, "register a segment"
        {
            va: u64, len: u64, token_id: u32, token_id_handle: Handle, token: u32, flag: u32,
            blobs: Blobs,
        }
        -> SegmentRegistered { token_id: u32, handle: Handle, blobs: Blobs }

    UnregisterSegment = DEVICE 5, "unregister a segment"
        { handle: Handle }
        -> SegmentUnregistered {}

    CreateJfr = DEVICE 12, "create a receive queue"
        {
            depth: u32, flag: u32, trans_mode: u32, max_sge: u8, min_rnr_timer: u8, jfc_id: u32,
            jfc_handle: Handle, token: u32, id: u32, cookie: u64, blobs: Blobs,
        }
        -> JfrCreated { id: u32, depth: u32, max_sge: u8, handle: Handle, blobs: Blobs }

    ModifyJfr = DEVICE 13, "change a receive queue's state"
        { handle: Handle, mask: u32, rx_threshold: u32, state: u32, blobs: Blobs }
        -> JfrModified { blobs: Blobs }

    DeleteJfr = DEVICE 15, "delete a receive queue"
        { handle: Handle }
        -> JfrDeleted { async_events_reported: u32 }

    CreateJfc = DEVICE 16, "create a completion queue"
        { depth: u32, flag: u32, jfce_fd: i32, cookie: u64, ceqn: u32, blobs: Blobs }
        -> JfcCreated { id: u32, depth: u32, handle: Handle, blobs: Blobs }

    DeleteJfc = DEVICE 18, "delete a completion queue"
        { handle: Handle }
        -> JfcDeleted { comp_events_reported: u32, async_events_reported: u32 }

    CreateJfce = DEVICE 19, "create a descriptor for completion events"
        {}
        -> JfceCreated { fd: i32 }

    CreateJetty = DEVICE 22, "create a queue pair"
        {
            id: u32, jetty_flag: u32, jfs_depth: u32, jfs_flag: u32, trans_mode: u32, priority: u8,
            max_send_sge: u8, max_send_rsge: u8, max_inline_data: u32, rnr_retry: u8,
            err_timeout: u8, send_jfc_id: u32, send_jfc_handle: Handle, jfr_depth: u32,
            jfr_flag: u32, max_recv_sge: u8, min_rnr_timer: u8, recv_jfc_id: u32,
            recv_jfc_handle: Handle, token: u32, jfr_id: u32, jfr_handle: Handle,
            jetty_grp_handle: Handle, is_jetty_grp: u8, cookie: u64, blobs: Blobs,
        }
        -> JettyCreated {
            id: u32, handle: Handle, jfs_depth: u32, jfr_depth: u32, max_send_sge: u8,
            max_send_rsge: u8, max_recv_sge: u8, max_inline_data: u32, blobs: Blobs,
        }

    ModifyJetty = DEVICE 23, "change a queue pair's state"
        { handle: Handle, mask: u32, rx_threshold: u32, state: u32, blobs: Blobs }
        -> JettyModified { blobs: Blobs }

    QueryJetty = DEVICE 24, "query a queue pair"
        { handle: Handle }
        -> JettyQueried {
            id: u32, jetty_flag: u32, jfs_depth: u32, jfr_depth: u32, jfs_flag: u32, jfr_flag: u32,
            trans_mode: u32, max_send_sge: u8, max_send_rsge: u8, max_recv_sge: u8,
            max_inline_data: u32, priority: u8, retry_cnt: u8, rnr_retry: u8, err_timeout: u8,
            min_rnr_timer: u8, jfr_id: u32, token: u32, rx_threshold: u32, state: u32,
        }

    DeleteJetty = DEVICE 25, "delete a queue pair"
        { handle: Handle }
        -> JettyDeleted { async_events_reported: u32 }

    UnimportJetty = DEVICE 27, "give up a path to a peer"
        { handle: Handle }
        -> JettyUnimported {}

    ControlDriver = DEVICE 36, "read the device's error counters"
        { in_addr: u64, in_len: u32, opcode: u32, out_addr: u64, out_len: u32, blobs: Blobs }
        -> DriverControlled {}

    QueryDevice = DEVICE 40, "query the device"
        { dev_name: [u8; 64] }
        -> Attributes {
            guid: RawEid, feature: u32, max_jfc: u32, max_jfs: u32, max_jfr: u32, max_jetty: u32,
            max_jetty_grp: u32, max_jetty_in_jetty_grp: u32, max_jfc_depth: u32,
            max_jfs_depth: u32, max_jfr_depth: u32, max_jfs_inline_len: u32, max_jfs_sge: u32,
            max_jfs_rsge: u32, max_jfr_sge: u32, max_msg_size: u64, max_read_size: u32,
            max_write_size: u32, max_cas_size: u32, max_swap_size: u32,
            max_fetch_and_add_size: u32, max_fetch_and_sub_size: u32, max_fetch_and_and_size: u32,
            max_fetch_and_or_size: u32, max_fetch_and_xor_size: u32, atomic_feat: u32,
            trans_mode: u16, sub_trans_mode: u16, congestion_ctrl_alg: u16, ceq_cnt: u32,
            max_tp_in_tpg: u32, max_eid_cnt: u32, page_size_cap: u64, max_oor_cnt: u32, mn: u32,
            max_netaddr_cnt: u32, port_cnt: u8, port_max_mtu: PerPort = PER_PORT,
            port_state: PerPort = PER_PORT, port_active_width: PerPort = PER_PORT,
            port_active_speed: PerPort = PER_PORT, port_active_mtu: PerPort = PER_PORT,
            reserved_jetty_id_min: u32, reserved_jetty_id_max: u32, rm_order_cap: u32,
            rc_order_cap: u32, rm_tp_cap: u32, rc_tp_cap: u32, um_tp_cap: u32, tp_feature: u32,
            priority_info: [[u32; 2]; 16],
        }

    GetTpList = DEVICE 46, "find a transport path"
        {
            flag: u32, trans_mode: u32, local_eid: RawEid, peer_eid: RawEid, tp_cnt: u32,
            blobs: Blobs,
        }
        -> TpList { tp_cnt: u32, tp_handle: [u64; 128], blobs: Blobs }

    ImportJetty = DEVICE 47, "make a path to a peer"
        {
            eid: RawEid, id: u32, flag: u32, token: u32, trans_mode: u32, policy: u32, kind: u32,
            tp_type: u32, tp_handle: u64, peer_tp_handle: u64, tag: u64, tx_psn: u32, rx_psn: u32,
            stag: u64, dtag: u64, blobs: Blobs,
        }
        -> JettyImported { tpn: u32, handle: Handle, blobs: Blobs }

    ExchangeTpInfo = DEVICE 56, "agree on a transport path"
        {
            flag: u32, trans_mode: u32, local_eid: RawEid, peer_eid: RawEid, tp_handle: u64,
            tx_psn: u32,
        }
        -> TpInfo { peer_tp_handle: u64, rx_psn: u32 }

    GetJettyOption = DEVICE 82, "read a queue pair's index"
        { handle: Handle, option: u64, buffer: u64, len: u32, blobs: Blobs }
        -> JettyOption { buffer: u64, len: u32, blobs: Blobs }

    WaitJfce = EVENT 1, "take completion events"
        { max_event_cnt: u32, time_out: i32 }
        -> CompletionEvents { event_cnt: u32, event_data: [u64; 16] }

    GetAsyncEvent = EVENT 2, "take the device's events"
        {}
        -> AsyncEvent { event_type: u32, event_data: u64 }
}

/// A command or a blob with nothing set.
pub(super) fn zeroed<T: FromZeros>() -> T {
    T::new_zeroed()
}

/// The driver's answer to [`CreateContext`]. Older revisions write less of it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct ContextBlob {
    pub(super) flags: u32,
    pub(super) place: [u32; 3],
    pub(super) jfr_sge: u32,
    pub(super) unused: [u32; 3],
    pub(super) send_window_addr: u64,
    pub(super) send_window_len: u64,
    pub(super) tail: [u64; 2],
}

/// Goes with [`CreateJfc`].
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct CqBlob {
    pub(super) ring: u64,
    pub(super) ring_len: u32,
    pub(super) mode: u32,
    pub(super) record: u64,
    pub(super) flags: u64,
}

/// Goes with [`CreateJfr`] and [`CreateJetty`].
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct QueueBlob {
    pub(super) ring: u64,
    pub(super) ring_len: u32,
    pub(super) jfr_id: u32,
    pub(super) record: u64,
    pub(super) indices: u64,
    pub(super) indices_len: u32,
    pub(super) blocks_per_request: u32,
    /// Comes back in send CQEs.
    pub(super) cookie: u64,
    pub(super) flags: u32,
    pub(super) jetty_type: u32,
    pub(super) long_receives: u64,
    pub(super) tail: u64,
}

const _: () = assert!(size_of::<ContextBlob>() == 64);
const _: () = assert!(size_of::<CqBlob>() == 32 && size_of::<QueueBlob>() == 72);
