//! Each injected status, stall and cut is reported with its PE and operation, and is got over.

use std::time::Duration;

use udma::Status;
use udma::device::soft::Fault;
use udma::qp_table::{Direct, Routing};
use udma::rma::{Amo, Compare, Config, Error, Failure, Result, Rma, Route, Signal, Sym};
use udma::sqe::Opcode;

use crate::fixtures::{assert_says, inject, mine, small_rings};
use crate::support::ranks::{STRICT, config, run_rma};

on_both_tables!(
    each_status_is_reported_and_the_route_recovers,
    a_failure_holds_back_signals_and_fenced_puts,
    a_failure_that_has_not_been_polled_holds_back_a_fenced_put,
    quiet_on_one_pe_reports_only_that_pe,
    a_failed_operation_fails_its_claim_and_its_wait,
    each_claim_of_a_failed_batch_tells_what_happened,
    an_ended_operation_is_not_taken_for_one_after_a_recovery,
    a_failure_fails_the_barrier_on_every_rank,
    a_cut_link_fails_until_it_is_mended,
    a_failed_closing_nop_does_not_wedge_its_route,
    a_loop_that_another_failure_ends_is_not_lost,
);

/// Runs `body` on rank 0, with four words on each rank.
fn drive<R: Routing>(
    device: &str,
    size: usize,
    config: &Config,
    body: impl Fn(&mut Rma<R>, Sym<u64>) + Sync,
) {
    run_rma(device, size, config, |rma| {
        let words = rma.alloc(4).unwrap();
        if rma.rank() == 0 {
            body(rma, words);
        }
    });
}

#[track_caller]
fn failure<T: std::fmt::Debug>(outcome: Result<T>) -> (Route, Opcode, Status) {
    match outcome {
        Err(Error::Failed(Failure { route, opcode, status, .. })) => (route, opcode, status),
        other => panic!("{other:?} is not a failed operation"),
    }
}

#[track_caller]
fn assert_works<R: Routing>(rma: &mut Rma<R>, words: Sym<u64>, route: impl Into<Route>) {
    let (word, route) = (words.at(3).unwrap(), route.into());
    rma.put(word, &[77], route).unwrap();
    rma.quiet().unwrap();
    assert_eq!(rma.fetch(word, Amo::Set(0), route).unwrap(), 77);
}

fn each_status_is_reported_and_the_route_recovers<R: Routing>() {
    drive::<R>(STRICT, 3, &small_rings(), |rma, words| {
        let route = rma.routes(2).pop().unwrap();
        let undefined = Status::Invalid { code: 9, subcode: 9 };
        for status in Status::DEFINED.into_iter().skip(1).chain([undefined]) {
            inject(rma, words, Fault::Fail(status), 0);
            rma.put(words, &[1], route).unwrap();
            let reported = rma.quiet();
            let message = reported.as_ref().unwrap_err().to_string();
            assert!(message.starts_with("write to PE 2") && message.contains(status.name()));
            assert_eq!(failure(reported), (route, Opcode::Write, status));
            assert_works(rma, words, route);

            inject(rma, words, Fault::Fail(status), 0);
            assert_eq!(failure(rma.fetch_add(words, 1, route)), (route, Opcode::Faa, status));
            assert_works(rma, words, route);
        }
        assert_eq!(rma.fetch(words, Amo::Fetch, route).unwrap(), 0);
    });
}

const POISON: Fault = Fault::Fail(Status::RemoteDataPoison);

fn a_failure_holds_back_signals_and_fenced_puts<R: Routing>() {
    let body = |rma: &mut Rma<R>, words: Sym<u64>| {
        let (data, flag) = (words.part(0, 3).unwrap(), words.at(3).unwrap());
        let sends: [&dyn Fn(&mut Rma<R>) -> _; 6] = [
            &|rma| rma.put_signal(data, &[1; 3], Signal::add(flag, 1), 1),
            &|rma| rma.put_signal(data, &[1; 3], Signal::set(flag, 1), 1),
            &|rma| rma.put_signal_nbi(data, data, Signal::set(flag, 1), 1),
            &|rma| rma.put_signal_nbi(data, data, Signal::add(flag, 1), 1),
            &|rma| rma.put(data, &[1], 1).and(rma.fence()).and_then(|()| rma.put(flag, &[1], 1)),
            &|rma| {
                rma.put(data, &[1], 1).and(rma.fence())?;
                rma.put(flag, &[1], Route::to(1).qp(1))
            },
        ];
        for send in sends {
            inject(rma, words, POISON, 0);
            let sent = send(rma);
            assert_eq!(failure(sent.and(rma.quiet())).2, Status::RemoteDataPoison);
            assert_eq!(rma.fetch(flag, Amo::Fetch, 1).unwrap(), 0);
        }
    };
    for device in [&format!("{STRICT},max-transfer=16"), STRICT] {
        drive::<R>(device, 2, &small_rings(), body);
    }
}

/// On `soft` the failure is already in the CQ when the fence comes.
fn a_failure_that_has_not_been_polled_holds_back_a_fenced_put<R: Routing>() {
    drive::<R>("soft", 2, &config(), |rma, words| {
        assert_works(rma, words, 1);
        rma.quiet().unwrap();
        rma.set_link(0, 1, false).unwrap();
        rma.put(words, &[1], 1).unwrap();
        rma.set_link(0, 1, true).unwrap();
        let sent = rma.fence().and_then(|()| rma.put(words, &[2], 1));
        assert_eq!(failure(sent.and(rma.quiet())).2, Status::AckTimeout);
        assert_eq!(rma.fetch(words, Amo::Fetch, 1).unwrap(), 0);
    });
}

fn quiet_on_one_pe_reports_only_that_pe<R: Routing>() {
    drive::<R>(STRICT, 3, &config(), |rma, words| {
        inject(rma, words, POISON, 0);
        rma.put(words, &[1], 2).unwrap();
        // A later call on the route learns of the failure, which stays for the quiet.
        assert_eq!(
            failure(rma.fence().and_then(|()| rma.get(&mut [0], words, 2))).1,
            Opcode::Write
        );
        rma.put(words, &[1], 1).unwrap();
        rma.quiet_pe(1).unwrap();
        assert_eq!(failure(rma.quiet_pe(2)).0, Route::to(2));
        assert_works(rma, words, 2);
    });
}

fn a_failed_operation_fails_its_claim_and_its_wait<R: Routing>() {
    drive::<R>(STRICT, 2, &config(), |rma, words| {
        inject(rma, words, POISON, 0);
        let pending = rma.fetch_nbi(words, Amo::Increment, 1).unwrap();
        assert_eq!(failure(rma.claim(pending)).1, Opcode::Faa);
        assert_eq!(failure(rma.quiet()).1, Opcode::Faa);

        inject(rma, words, POISON, 0);
        let buffer = rma.device().buffer(8).unwrap();
        let pending = rma.get_buffer(buffer, words, 1).unwrap();
        assert_eq!(failure(rma.wait_until(words, Compare::Eq, 1)).1, Opcode::Read);
        let rejected = rma.reclaim(pending).unwrap_err();
        assert!(rejected.returned.is_some());
        assert_says(Err::<(), _>(rejected), "read to PE 1");
        assert_eq!(failure(rma.quiet()).1, Opcode::Read);
    });
}

fn each_claim_of_a_failed_batch_tells_what_happened<R: Routing>() {
    drive::<R>(STRICT, 2, &config(), |rma, words| {
        // Each round has the tickets of the one before, in a ring that has started again.
        for (spared, quiets_first) in (0..8).flat_map(|spared| [(spared, false), (spared, true)]) {
            rma.fetch(words, Amo::Set(0), 1).unwrap();
            inject(rma, words, POISON, spared);
            let pending: Vec<_> = rma.batch(|rma| {
                (0..8).map(|_| rma.fetch_nbi(words, Amo::Add(1), 1).unwrap()).collect()
            });
            let early = quiets_first.then(|| rma.quiet());
            let claims: Vec<_> = pending.into_iter().map(|old| rma.claim(old)).collect();
            assert_eq!(failure(early.unwrap_or_else(|| rma.quiet())).2, Status::RemoteDataPoison);

            let mut olds: Vec<_> = claims.into_iter().filter_map(Result::ok).collect();
            let (successes, total) = (olds.len(), rma.fetch(words, Amo::Fetch, 1).unwrap());
            olds.sort_unstable();
            olds.dedup();
            assert!(successes < 8 && olds.len() == successes, "{olds:?} of {successes}");
            assert!(olds.iter().all(|&old| old < total), "{olds:?} before {total}");
        }
    });
}

fn an_ended_operation_is_not_taken_for_one_after_a_recovery<R: Routing>() {
    drive::<R>(STRICT, 2, &config(), |rma, words| {
        let other = words.at(1).unwrap();
        let restart_ring = |rma: &mut Rma<R>| {
            inject(rma, words, POISON, 0);
            rma.put(other, &[1], 1).unwrap();
            failure(rma.quiet());
        };
        // The second round has used tickets, which need no CQEs in a batch.
        for round in 0..2 {
            restart_ring(rma);
            let pending: Vec<_> = rma.batch(|rma| {
                (0..8).map(|_| rma.fetch_nbi(words, Amo::Add(1), 1).unwrap()).collect()
            });
            restart_ring(rma);

            // These stand in the same blocks of the ring, and are not rung for.
            let mut olds: Vec<_> = rma.batch(|rma| {
                (0..32).for_each(|_| rma.put(other, &[1], 1).unwrap());
                assert!(pending.iter().all(|old| rma.is_done(old).unwrap()));
                pending.into_iter().map(|old| rma.claim(old).unwrap()).collect()
            });
            olds.sort_unstable();
            assert!(olds.into_iter().eq(8 * round..8 * (round + 1)));
        }
    });
}

fn a_failure_fails_the_barrier_on_every_rank<R: Routing>() {
    run_rma::<R, _>(STRICT, 3, &config(), |rma| {
        let words = rma.alloc::<u64>(1).unwrap();
        if rma.rank() == 1 {
            inject(rma, words, POISON, 0);
            rma.put(words, &[1], 2).unwrap();
        }
        let expected = if rma.rank() == 1 { "write to PE 2" } else { "another rank reached" };
        assert_says(rma.barrier(), expected);
        rma.barrier().unwrap();
        assert_eq!(mine(rma, words), [0]);
    });
}

#[test]
fn a_stall_names_its_pe_and_operation() {
    let config = Config { device_timeout: Duration::from_secs(1), ..config() };
    drive::<Direct>(STRICT, 2, &config, |rma, words| {
        inject(rma, words, Fault::Stall(Duration::from_secs(3600)), 0);
        assert_says(rma.get(&mut [0], words, 1), "read to PE 1 has not ended after 1s");
        assert_works(rma, words, 1);

        // A quiet that times out gives nothing up, and can be made again.
        inject(rma, words, Fault::Stall(Duration::from_millis(1800)), 0);
        rma.put(words, &[5], 1).unwrap();
        assert_says(rma.quiet(), "write to PE 1 has not ended after 1s");
        (0..30).find_map(|_| rma.quiet().ok()).unwrap();
        assert_eq!(rma.fetch(words, Amo::Fetch, 1).unwrap(), 5);
    });
}

fn a_cut_link_fails_until_it_is_mended<R: Routing>() {
    drive::<R>(STRICT, 3, &config(), |rma, words| {
        inject(rma, words, Fault::Cut, 0);
        for _ in 0..2 {
            rma.put(words, &[1], 1).unwrap();
            assert_eq!(failure(rma.quiet()), (Route::to(1), Opcode::Write, Status::AckTimeout));
        }
        rma.routes(1).into_iter().skip(1).for_each(|relayed| assert_works(rma, words, relayed));
        assert_works(rma, words, 2);
        rma.set_link(0, 1, true).unwrap();
        assert_works(rma, words, 1);
    });
}

fn a_failed_closing_nop_does_not_wedge_its_route<R: Routing>() {
    drive::<R>(STRICT, 2, &config(), |rma, words| {
        inject(rma, words, Fault::Fail(Status::AckTimeout), 2);
        (0..2).for_each(|at| rma.put(words.at(at).unwrap(), &[1], 1).unwrap());
        assert_eq!(failure(rma.quiet()), (Route::to(1), Opcode::Nop, Status::AckTimeout));
        assert_works(rma, words, 1);
    });
}

fn a_loop_that_another_failure_ends_is_not_lost<R: Routing>() {
    drive::<R>(STRICT, 2, &config(), |rma, words| {
        // The loop's first guess is 0, so it needs a second WQE.
        rma.fetch(words, Amo::Set(4), 1).unwrap();
        // The strict schedule mostly starts the later of the two first.
        for after in [0, 0, 0, 1] {
            inject(rma, words, POISON, after);
            let got = rma.batch(|rma| {
                rma.update(words, Amo::Or(1), 1).unwrap();
                rma.get(&mut [0], words.at(1).unwrap(), 1)
            });
            assert_eq!(failure(got).2, Status::RemoteDataPoison);
            assert_eq!(failure(rma.quiet()).2, Status::RemoteDataPoison);
            assert_eq!(rma.fetch(words, Amo::Fetch, 1).unwrap(), 4);
        }
    });
}
