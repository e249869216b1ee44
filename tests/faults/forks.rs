//! A fork with queues open.

use udma::job::Job;
use udma::rma::{self, Rma};
use udma::{Device, Error, Rights, Work};

use crate::process::{alone, forked};
use crate::rig::{End, KINDS, LONG, Rig, body, queue};

#[test]
fn a_child_gets_errors_from_its_parents_queues_and_spoils_nothing() {
    alone(|config| {
        let mut rig = Rig::new(config);
        let exposed = KINDS.map(|kind| rig.expose(kind, 16));
        (0..2).for_each(|id| rig.far.offer(id, 100));
        rig.near.pair.send(b"before", &rig.peer).unwrap();
        let spare = rig.far.device.buffer(8).unwrap();

        let (mut rig, exposed) = forked((rig, exposed), |(mut rig, exposed)| {
            rig.near.pair.post(Work::send(b"child", &rig.peer)).unwrap();
            rig.near.pair.post(Work::put(b"child", exposed[0].1.at(0))).unwrap();
            assert_err!(rig.near.pair.wait(LONG), Error::Forked);
            assert_err!(rig.near.pair.fetch_add(exposed[1].1.at(0), 1_u64), Error::Forked);
            rig.far.pair.post_receive(9, spare).unwrap();
            assert_err!(rig.far.pair.wait_message(LONG), Error::Forked);
            assert_err!(rig.far.pair.recover(), Error::Forked);
            assert_err!(rig.far.device.allocate(8, Rights::All), Error::Forked);
            assert_err!(rig.far.device.queue_pair(&queue()), Error::Forked);
            assert_err!(rig.far.device.connect(&rig.near.pair.address()), Error::Forked);
            assert_err!(rig.peer.import(&exposed[0].0.descriptor), Error::Forked);

            let mut own = End::open(config, &queue());
            for (memory, _) in &exposed {
                let (_, remote) = rig.far.card(memory).reach(&own.device);
                own.pair.put(&[7], remote.at(8)).unwrap();
            }
        });

        for (memory, remote) in &exposed {
            assert_eq!(rig.near.pair.fetch_add(remote.at(0), 1_u64).unwrap(), 0);
            assert_eq!([0, 8].map(|offset| memory.word(offset)), [1, 7]);
        }
        rig.near.pair.send(b"after", &rig.peer).unwrap();
        assert_eq!(body(&rig.far.message()), b"before");
        assert_eq!(body(&rig.far.message()), b"after");
        assert!(rig.far.pair.poll_message().unwrap().is_none());
    });
}

#[test]
fn a_child_cannot_allocate_in_its_parents_heap_or_leave_its_job() {
    alone(|config| {
        let device = Device::soft(config.clone()).unwrap();
        let rma: Rma = Rma::new(Job::solo(), &device, &rma::Config::default()).unwrap();
        let rma = forked(rma, |mut rma| {
            assert!(matches!(rma.alloc::<u64>(1), Err(rma::Error::Driver(Error::Forked))));
            assert!(matches!(rma.finish(), Err(rma::Error::Driver(Error::Forked))));
        });
        rma.finish().unwrap();
    });
}
