//! The RMA service.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use half::{bf16, f16};
use udma::Status;
use udma::device::soft::Fault;
use udma::proxy::{Address, Client, Error, Handler, Outcome, Request, RmaService, Server};
use udma::qp_table::Relay;
use udma::rma::{self, Amo, AtomicValue, Compare, Config, Reducible, Rma, Route, Signal};
use udma::sqe::Operator;

use crate::ranks::{self, STRICT};

/// Runs `body` beside a server whose instance 0 has a context of this rank.
fn serving<const N: usize>(rma: &mut Rma, body: impl FnOnce(&mut Rma, [Client; N])) {
    let mut server = Server::new();
    server.register_rma(0, rma.context().unwrap()).unwrap();
    let clients = [(); N].map(|()| server.client());
    thread::scope(|scope| {
        scope.spawn(|| server.run().unwrap());
        body(rma, clients);
    });
}

/// Has `fault` strike this rank's next WQE.
fn inject(rma: &mut Rma, fault: Fault) {
    // A read drains the barrier's own writes first.
    let byte = rma.alloc::<u8>(1).unwrap();
    if rma.rank() == 0 {
        rma.get(&mut [0], byte, 1).unwrap();
        rma.device().controls().unwrap().inject(fault, 0).unwrap();
    }
}

#[test]
fn many_threads_share_one_context() {
    const THREADS: usize = 3;
    const EACH: usize = 400;
    ranks::run_rma_on_each_schedule(2, |rma: &mut Rma| {
        let [source, inbox, echo, copy] = [(); 4].map(|()| rma.alloc(THREADS * EACH).unwrap());
        let arrived = rma.alloc::<u64>(1).unwrap();
        let values = |rank| (0..THREADS * EACH).map(|n| n * 2 + rank).collect::<Vec<_>>();
        let (me, peer) = (rma.rank(), 1 - rma.rank());
        rma.heap().view(source).unwrap().write(&values(me)).unwrap();
        let work = |mut client: Client| {
            let start = client.number() * EACH;
            let mut shared = client.rma(0);
            for index in start..start + EACH {
                shared.put(inbox.at(index)?, source.at(index)?, peer)?;
            }
            shared.fence()?;
            shared.put_signal(inbox, source.part(0, 0)?, Signal::add(arrived, 1), peer)?;
            shared.get(echo.part(start, EACH)?, inbox.slice(start..)?, peer)?;
            shared.quiet()?;
            shared.copy(copy.slice(start..)?, echo.part(start, EACH)?)?;
            client.quit()
        };
        serving::<THREADS>(rma, |rma, clients| {
            thread::scope(|scope| {
                for client in clients {
                    scope.spawn(move || work(client).unwrap());
                }
                rma.wait_until(arrived, Compare::Eq, THREADS as u64).unwrap();
                assert_eq!(rma.heap().view(inbox).unwrap().to_vec(), values(peer));
            });
        });
        assert_eq!(rma.heap().view(copy).unwrap().to_vec(), values(me));
    });
}

#[test]
fn every_atomic_and_type_crosses_the_ring() {
    fn check<T: AtomicValue + PartialEq + std::fmt::Debug>(
        rma: &mut Rma,
        client: &mut Client,
        steps: &[(Amo<T>, T)],
    ) {
        let (words, peer) = (rma.alloc::<T>(2).unwrap(), 1 - rma.rank());
        let (fetched, updated, mut shared) = (words, words.at(1).unwrap(), client.rma(0));
        let mut old = T::new_zeroed();
        for &(amo, new) in steps {
            assert_eq!(shared.fetch(fetched, amo, peer).unwrap(), old);
            shared.update(updated, amo, peer).unwrap();
            shared.fence().unwrap();
            assert_eq!(shared.fetch(updated, Amo::Fetch, peer).unwrap(), new, "{amo:?}");
            old = new;
        }
    }
    ranks::run_rma_on_each_schedule(2, |rma: &mut Rma| {
        serving(rma, |rma, [mut client]| {
            let swap = |expected, value| Amo::CompareSwap { expected, value };
            let bitwise = [
                (Amo::Set(0b1100_u64), 0b1100),
                (Amo::And(0b0110), 0b0100),
                (Amo::Or(0b0101), 0b0101),
                (Amo::Xor(0b0011), 0b0110),
                (swap(7, 9), 6),
                (swap(6, 1 << 40), 1 << 40),
                (Amo::Increment, (1 << 40) + 1),
            ];
            check(rma, &mut client, &bitwise);
            check(rma, &mut client, &[(Amo::Add(-5_i32), -5), (Amo::Add(7), 2)]);
            check(rma, &mut client, &[(Amo::Add(1.5_f32), 1.5), (Amo::Increment, 2.5)]);
            check(rma, &mut client, &[(Amo::Set(0.25_f64), 0.25), (Amo::Add(-1.0), -0.75)]);
        });
    });
}

#[test]
fn every_element_type_is_reduced() {
    fn check<T: Reducible + PartialEq + std::fmt::Debug>(
        rma: &mut Rma,
        client: &mut Client,
        operator: Operator,
        [there, sent, result]: [T; 3],
    ) {
        let (cells, peer) = (rma.alloc::<T>(2).unwrap(), 1 - rma.rank());
        rma.heap().view(cells).unwrap().write(&[there, sent]).unwrap();
        rma.barrier().unwrap();
        client.rma(0).reduce(cells, cells.at(1).unwrap(), operator, peer).unwrap();
        client.rma(0).quiet().unwrap();
        rma.barrier().unwrap();
        assert_eq!(rma.heap().view(cells).unwrap().get(0).unwrap(), result);
    }
    ranks::run_rma_on_each_schedule(2, |rma: &mut Rma| {
        serving(rma, |rma, [mut client]| {
            let client = &mut client;
            check(rma, client, Operator::Max, [-1_i8, 1, 1]);
            check(rma, client, Operator::Min, [1_i16, -300, -300]);
            check(rma, client, Operator::Max, [-70_000_i32, 2, 2]);
            check(rma, client, Operator::Max, [1_u8, 200, 200]);
            check(rma, client, Operator::Min, [40_000_u16, 300, 300]);
            check(rma, client, Operator::Max, [1_u32, u32::MAX, u32::MAX]);
            check(rma, client, Operator::Add, [1.5_f32, 2.0, 3.5]);
            check(rma, client, Operator::Add, [1.5, 2.0, 3.5].map(f16::from_f32));
            check(rma, client, Operator::Add, [1.5, 2.0, 3.5].map(bf16::from_f32));
        });
    });
}

#[test]
fn relays_queue_pairs_and_added_segments_cross_the_ring() {
    let config = Config { qp_num: 2, ..ranks::config() };
    ranks::run_rma("soft", 3, &config, |rma: &mut Rma<Relay>| {
        let (bytes, me) = (rma.add_segment(4096).unwrap(), rma.rank());
        rma.heap().view(bytes).unwrap().set(1, me as u8 + 10).unwrap();
        let mut server = Server::new();
        server.register_rma(7, rma.context().unwrap()).unwrap();
        let (mut client, mut lost) = (server.client(), server.client());
        let route = Route { pe: (me + 1) % 3, relay: Some((me + 2) % 3), qp: 1 };
        client.rma(7).put(bytes, bytes.at(1).unwrap(), route).unwrap();
        lost.rma(7).put(bytes, bytes.at(1).unwrap(), Route { qp: 2, ..route }).unwrap();
        drop((client, lost));
        assert!(matches!(server.run(), Err(Error::Rma(_))));
        rma.barrier().unwrap();
        assert_eq!(rma.heap().view(bytes).unwrap().get(0).unwrap(), (me as u8 + 2) % 3 + 10);
    });
}

#[test]
fn an_atomic_that_is_a_loop_ends_with_no_further_message() {
    ranks::run_rma_on_each_schedule(2, |rma: &mut Rma| {
        let word = rma.alloc::<u64>(1).unwrap();
        // The loop's first guess is 0, so it takes a second WQE.
        rma.heap().view(word).unwrap().set(0, 1).unwrap();
        rma.barrier().unwrap();
        serving(rma, |rma, [mut client]| {
            client.rma(0).update(word, Amo::Or(2), 1 - rma.rank()).unwrap();
            rma.wait_until(word, Compare::Eq, 3).unwrap();
            rma.barrier().unwrap();
        });
    });
}

#[test]
fn a_full_send_queue_is_a_rollback() {
    /// Counts the service's rollbacks.
    struct Watched<'a>(RmaService, &'a AtomicUsize);
    impl Handler for Watched<'_> {
        fn handle(&mut self, request: &mut Request) -> Result<Outcome, Error> {
            let outcome = self.0.handle(request)?;
            self.1.fetch_add(usize::from(outcome == Outcome::Rollback), Relaxed);
            Ok(outcome)
        }
    }
    ranks::run_rma(STRICT, 2, &Config { send_depth: 64, ..ranks::config() }, |rma: &mut Rma| {
        let (count, rollbacks) = (rma.alloc::<u64>(1).unwrap(), AtomicUsize::new(0));
        inject(rma, Fault::Stall(Duration::from_millis(400)));
        if rma.rank() == 0 {
            let mut server = Server::new();
            let service = Watched(RmaService::new(rma.context().unwrap()), &rollbacks);
            server.register(RmaService::ID, 0, service).unwrap();
            for mut client in [server.client(), server.client()] {
                (0..60).for_each(|_| client.rma(0).update(count, Amo::Increment, 1).unwrap());
            }
            server.run().unwrap();
            assert!(rollbacks.into_inner() > 0);
            assert_eq!(rma.fetch(count, Amo::Fetch, 1).unwrap(), 120);
        }
    });
}

#[test]
fn a_send_queue_that_stays_full_ends_in_the_devices_time_out() {
    let config =
        Config { send_depth: 64, device_timeout: Duration::from_millis(300), ..ranks::config() };
    ranks::run(STRICT, 2, |job, device| {
        let mut rma: Rma = Rma::new(job, device, &config).unwrap();
        let count = rma.alloc::<u64>(1).unwrap();
        inject(&mut rma, Fault::Stall(Duration::from_secs(60)));
        if rma.rank() == 0 {
            serving(&mut rma, |_, [mut client]| {
                (0..100).for_each(|_| client.rma(0).update(count, Amo::Increment, 1).unwrap());
                let error = client.rma(0).quiet().unwrap_err().to_string();
                assert!(error.starts_with("faa to PE 1 has not ended"), "{error}");
            });
        }
    });
}

#[test]
fn a_failure_reaches_its_client_though_another_completes_it() {
    ranks::run_rma(STRICT, 2, &ranks::config(), |rma: &mut Rma| {
        let [data, flag] = [(); 2].map(|()| rma.alloc::<u64>(1).unwrap());
        inject(rma, Fault::Fail(Status::AckTimeout));
        if rma.rank() != 0 {
            return;
        }
        serving(rma, |_, [mut victim, mut other, mut idle]| {
            let is_failure = |outcome| matches!(outcome, Err(Error::Rma(error)) if matches!(*error, rma::Error::Failed(_)));
            victim.rma(0).put(data, data, 1).unwrap();
            victim.flush().unwrap();
            other.rma(0).copy(data, flag).unwrap();
            assert!(is_failure(other.rma(0).quiet()));
            idle.rma(0).quiet().unwrap();
            // The route works again, but this flag would announce data that never came.
            victim.rma(0).update(flag, Amo::Set(1), 1).unwrap();
            assert!(is_failure(victim.rma(0).quiet()));
            assert_eq!(victim.rma(0).fetch(flag, Amo::Fetch, 1).unwrap(), 0);
        });
    });
}

#[test]
fn bad_operations_and_bodies_are_errors() {
    ranks::run_rma_on_each_schedule(1, |rma: &mut Rma| {
        let array = rma.alloc::<u32>(4).unwrap();
        serving(rma, |_, [mut client]| {
            let mut shared = client.rma(0);
            assert!(shared.put(array.at(0).unwrap(), array, 0).is_err());
            assert!(shared.update(array.part(0, 0).unwrap(), Amo::Increment, 0).is_err());
            shared.put(array, array, 1).unwrap();
            assert!(matches!(shared.quiet(), Err(Error::Rma(_))));
            assert!(matches!(client.rma(1).quiet(), Err(Error::NoHandler(_))));
            for function in [1, 2, 3, 4, 5, 6, 7, 0, 10] {
                let to = Address::new(u16::from(RmaService::ID) << 8 | function, 0);
                for word in [0, 1 << 40, u64::MAX] {
                    client.call::<()>(to, &[word; 7]).unwrap_err();
                    client.call::<()>(to, &[word; 11]).unwrap_err();
                }
            }
            assert_eq!(client.rma(0).fetch(array, Amo::Increment, 0).unwrap(), 0);
        });
    });
}
