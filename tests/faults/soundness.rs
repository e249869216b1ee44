//! Safe code against a stalled device, which must never touch memory that has moved on.
//!
//! A send stalls its queue until the far end posts a receive.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;
use std::{mem, thread};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use udma::{Error, QueueConfig, Work};

use crate::panicky::Panicky;
use crate::process::alone;
use crate::rig::{End, Kind, LONG, Rig, eventually, queue};
use crate::setups::each_device;

const LEN: usize = 4096;

/// Every order of every subset of `parts`.
fn orders(parts: &[usize]) -> Vec<Vec<usize>> {
    let starting_with = |&first: &usize| {
        let rest: Vec<_> = parts.iter().copied().filter(|&other| other != first).collect();
        orders(&rest).into_iter().map(move |tail| [vec![first], tail].concat())
    };
    parts.iter().flat_map(starting_with).chain([Vec::new()]).collect()
}

#[test]
fn dropping_some_in_any_order_and_forgetting_the_rest_spoils_no_new_memory() {
    const PAIR: usize = 0;
    alone(|config| {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
        for order in orders(&[0, 1, 2, 3]) {
            let rig = Rig::new(config);
            let (source, from) = rig.expose(Kind::InPlace, LEN);
            let (flag, done) = rig.expose(Kind::Allocated, 16);
            source.write(0, &[0xff; LEN]).unwrap();
            let mut buffers = rig.near.device.buffers(2, LEN).unwrap();
            let Rig { near: End { device, mut pair }, mut far, peer } = rig;
            pair.post(Work::send(b"", &peer)).unwrap();
            pair.post(Work::get(buffers.pop().unwrap(), from.at(0))).unwrap();
            pair.post(Work::put(&[1], done.at(0))).unwrap();

            let parts: [Box<dyn Any>; 4] =
                [Box::new(pair), Box::new(buffers), Box::new(source), Box::new((device, peer))];
            let mut parts = parts.map(Some);
            for &part in &order {
                parts[part] = None;
            }
            mem::forget(parts);

            // Of the same size, so that it is likely to lie where the old buffers did.
            let (new, landed) = (far.device.buffers(2, LEN).unwrap(), flag.word(0));
            far.offer(0, 8);
            if order.contains(&PAIR) {
                thread::sleep(Duration::from_millis(1));
                assert_eq!(flag.word(0), landed, "{order:?}");
            } else {
                eventually(|| flag.word(0) == 1);
            }
            assert!(new.iter().all(|buffer| **buffer == [0; LEN]), "{order:?}");
        }
    });
}

#[test]
fn a_panic_in_mid_batch_posts_what_came_before_it() {
    each_device(|config| {
        let mut rig = Rig::new(config);
        let (memory, remote) = rig.expose(Kind::Allocated, 16);
        let buffer = rig.near.holding(&[9]);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let mut batch = rig.near.pair.batch();
            batch.post(Work::send(b"", &rig.peer).id(1)).unwrap();
            batch.post(Work::put(buffer, remote.at(0)).id(2)).unwrap();
            resume_unwind(Box::new(()))
        }));
        assert!(outcome.is_err());
        rig.far.offer(0, 8);
        let [first, second] = [(); 2].map(|()| rig.near.pair.wait(LONG).unwrap());
        assert_eq!((first.id, second.id, memory.word(0)), (1, 2, 9));
        assert_eq!(*second.buffer.unwrap(), [9]);
    });
}

#[test]
fn a_get_that_times_out_or_panics_leaves_its_slice_alone_afterwards() {
    alone(|config| {
        for panics in [false, true] {
            let mut rig = Rig::new(config);
            let (source, from) = rig.expose(Kind::Allocated, LEN);
            source.write(0, &[0xff; LEN]).unwrap();
            let hasty = QueueConfig { timeout: Duration::from_millis(5), ..queue() };
            let mut pair = rig.near.device.queue_pair(&hasty).unwrap();
            pair.post(Work::send(b"", &rig.peer)).unwrap();

            let mut slice = vec![0; LEN];
            let mut get = || pair.get(&mut slice, from.at(0));
            if panics {
                let logged = || tracing::subscriber::with_default(Panicky, get);
                assert!(catch_unwind(AssertUnwindSafe(logged)).is_err());
            } else {
                assert_err!(get(), Error::TimedOut { .. });
            }
            rig.far.offer(0, 8);
            while let Err(Error::TimedOut { .. }) = pair.drain() {}
            assert!(slice == [0; LEN]);
        }
    });
}
