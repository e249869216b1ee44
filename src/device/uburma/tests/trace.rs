//! One whole life cycle with the recorded arguments: each request, blob, mapping and permission
//! entry must equal the vendor's, in the vendor's order. The numbers are those of the trace's calls.

use std::sync::Arc;

use super::replay::Replay;
use crate::device::uburma::cq::{Cq, Events};
use crate::device::uburma::host::Host;
use crate::device::uburma::path::Path;
use crate::device::uburma::queues::{ReceiveQueue, ReceiveShape, SendQueue, SendShape, State};
use crate::device::uburma::ummu::Terms;
use crate::device::uburma::{Revision, Transport, Uburma};
use crate::provider::{DeviceId, Grant, QueueAddress, Rights};
use crate::queue::CompletionRing;
use crate::sqe::{Depth, Id, Token};

#[test]
fn a_life_cycle_equals_the_vendors() {
    let replay = Replay::default();
    let host = Host::new(Arc::new(replay.clone()));
    let device = replay.during(&[1, 4], || Uburma::open_on(&host, &"udma0".parse().unwrap()));
    let Uburma { info, port, adapter } = device.unwrap();
    let (context, priority) = (&port.context, adapter.capabilities.priority);
    assert_eq!(info.eid.to_string(), "0000:0000:0000:0100:0010:0000:df00:0101");
    assert_eq!(context.channel.revision, Revision::July2026);
    assert!(context.features.direct_wqe.is_some() && !info.limits.reduce && info.limits.cas16);

    let events = replay.during(&[5], || Events::new(context).unwrap());
    let send_cq = replay.during(&[6], || Cq::create(context, 256, Some(&events), None).unwrap());
    let receive_cq = replay.during(&[7], || Cq::create(context, 10, None, Some(&send_cq)).unwrap());
    let shape = ReceiveShape { depth: 100, sges: 1, token: Some(Token(44286)) };
    let mut jfr =
        replay.during(&[8], || ReceiveQueue::create(context, shape, &receive_cq, &None).unwrap());
    let depth = |entries| Depth::new("ring", entries, entries).unwrap();
    let shape = SendShape {
        depth: depth(512),
        sges: 1,
        inline: 64,
        priority,
        rnr_retries: 7,
        suspend_on_error: false,
    };
    let mut jetty = replay.during(&[10], || {
        SendQueue::create(context, shape, [&send_cq, &receive_cq], &jfr, &None).unwrap()
    });

    let expose = |addr, len, rights, token| {
        adapter.expose(Terms { addr, len, grant: Grant { rights, token } }).unwrap()
    };
    let token = Some(Token(464_374_526));
    let heap = replay.during(&[12, 13], || expose(0x2000_4000_0000, 4 << 20, Rights::All, token));
    let second = replay.during(&[14, 15], || expose(0x2000_4080_0008, 1000, Rights::Local, None));
    assert_eq!([heap.get() << 8, second.get() << 8], [16640, 16896]);

    let reach = |transport, id| {
        let (eid, id) = ("::100:10:0:df00:111".parse().unwrap(), Id::new(id).unwrap());
        let peer = QueueAddress { device: DeviceId(0), eid, id, token: Some(Token(48879)) };
        Path::open(context, transport, &peer, 4660).unwrap()
    };
    let ctp = replay.during(&[22, 23], || reach(Transport::Ctp, 2049));
    let rtp = replay.during(&[24, 25, 26], || reach(Transport::Rtp, 2050));
    assert_eq!([ctp.tpn.get(), rtp.tpn.get()], [65, 66]);

    let mut ring = CompletionRing::new(send_cq.parts(context).unwrap(), depth(256)).unwrap();
    replay.during(&[33], || ring.arm(false));
    assert_eq!(replay.during(&[34], || events.take(1, 100).unwrap()), [send_cq.watch.cookie]);
    ring.acknowledged();
    replay.during(&[36], || ring.arm(false));
    drop(ring);
    let event = replay.during(&[37], || context.alerts.next().unwrap().unwrap());
    assert_eq!((event.event_type, event.event_data), (4, replay.symbol("cookie:rm_jetty")));
    assert_eq!(event.event_data, jetty.watch.cookie);

    replay.during(&[39], || jetty.enter(context, State::Error).unwrap());
    replay.during(&[42], || jfr.enter(context, State::Error).unwrap());
    replay.during(&[45, 46, 50, 52], || drop((rtp, ctp, jetty, jfr)));
    replay.during(&[57, 58], || adapter.release(second).unwrap());
    replay.during(&[59, 60], || adapter.release(heap).unwrap());
    replay.during(&[61, 62, 63], || drop((receive_cq, send_cq, events)));
    replay.during(&[64, 65], || drop((port, adapter)));
}
