//! Bad input gets an error that names its cause, and changes nothing.

use udma::Device;
use udma::qp_table::{Direct, Kind, Relay, Routing};
use udma::rma::{Amo, Compare, Config, Rma, Route, Signal, Strides};

use crate::fixtures::{assert_says, mine};
use crate::support::plain::{Plain, Settings};
use crate::support::ranks::{config, run, run_rma, run_rma_on_each_schedule};

on_both_tables!(
    a_bad_route_is_refused_by_every_call,
    a_bad_range_is_refused_before_anything_moves,
    ranks_that_diverge_all_learn_of_it,
    a_result_is_claimed_only_from_its_own_context,
);

fn a_bad_route_is_refused_by_every_call<R: Routing>() {
    run_rma_on_each_schedule::<R>(3, |rma| {
        let (words, pe) = (rma.alloc::<u64>(1).unwrap(), (rma.rank() + 1) % 3);
        let through_itself = if R::KIND == Kind::Relay { "to itself" } else { "a direct table" };
        for (route, cause) in [
            (Route::to(3), "PE 3 is out of range; use 0 to 2"),
            (Route::to(usize::MAX), "is out of range"),
            (Route::to(pe).via(3), "relay 3 is out of range"),
            (Route::to(pe).qp(1), "queue pair 1 is out of range; use 0 to 0"),
            (Route::to(rma.rank()).qp(1), "queue pair 1 is out of range"),
            (Route::to(pe).via(pe), through_itself),
        ] {
            assert_says(rma.put(words, &[1], route), cause);
            assert_says(rma.get_nbi(words, words, route), cause);
            assert_says(rma.put_signal(words, &[], Signal::set(words, 1), route), cause);
            assert_says(rma.put_indexed(words, &[1], &[0], route), cause);
            assert_says(rma.get_indexed(&mut [1], words, &[0], route), cause);
            assert_says(rma.put_striped_nbi(words, words, &[route]), cause);
            assert_says(rma.fetch_add(words, 1, route), cause);
            assert_says(rma.fetch_nbi(words, Amo::Increment, route), cause);
            let buffer = rma.device().buffer(8).unwrap();
            assert!(rma.put_buffer(words, buffer, route).unwrap_err().returned.is_some());
        }
        assert_says(rma.quiet_pe(3), "PE 3 is out of range");
        assert_says(rma.wait_for_pe(3, |_| Ok(Some(()))), "PE 3 is out of range");
        assert_says(rma.set_link(0, 3, false), "rank 3 is out of range");
        assert_says(rma.put_striped_nbi(words, words, &[]), "one PE");
        assert_says(rma.put_striped_nbi(words, words, &[0.into(), 1.into()]), "one PE");
        rma.barrier().unwrap();
        assert_eq!(mine(rma, words), [0]);
    });
}

fn a_bad_range_is_refused_before_anything_moves<R: Routing>() {
    run_rma_on_each_schedule::<R>(2, |rma| {
        let words = rma.alloc::<u64>(4).unwrap();
        let (none, huge) = (words.part(4, 0).unwrap(), usize::MAX);
        assert_says(words.part(3, 2), "2 elements at index 3 lie outside an array of 4");
        assert_says(words.part(huge, 2), "outside");
        assert_says(words.slice(..=huge), "outside");
        assert_says(words.cast::<[u8; 5]>(), "not a whole number");
        assert_says(words.cast::<u8>().unwrap().part(4, 8).unwrap().cast::<u64>(), "multiple of 8");
        assert_says(rma.heap().view(words).unwrap().get(huge), "outside");
        assert_says(rma.wait_any(none, Compare::Eq, 1), "outside an array of 0");
        assert_says(rma.wait_until(none, Compare::Eq, 1), "outside an array of 0");
        for pe in 0..2 {
            assert_says(rma.put(words, &[1; 5], pe), "5 elements at index 0");
            assert_says(rma.get(&mut [0; 5], words, pe), "5 elements at index 0");
            assert_says(rma.put_nbi(none, words, pe), "outside");
            assert_says(rma.update(none, Amo::Increment, pe), "outside");
            assert_says(rma.put_signal(words, &[1], Signal::set(none, 1), pe), "outside");
            assert_says(rma.put_indexed(words, &[1, 1], &[0, 4], pe), "outside");
            assert_says(rma.put_indexed(words, &[1, 1], &[0, huge], pe), "outside");
            assert_says(rma.put_indexed(words, &[1; 3], &[0, 1], pe), "not 2 equal rows");
            for (count, remote, local) in [(3, 2, 1), (3, 1, 2), (2, huge, 1), (huge, 1, 1)] {
                let strides = Strides::elements(count, remote, local);
                assert_says(rma.put_strided(words, &[1; 4], strides, pe), "outside");
                assert_says(rma.get_strided(&mut [1; 4], words, strides, pe), "outside");
            }
            let no_blocks = Strides { count: 0, block: huge, remote: 1, local: 1 };
            rma.put_strided(words, &[], no_blocks, pe).unwrap();
        }
        assert_says(rma.alloc::<u64>(huge), "raise `heap_len`");
        assert_says(rma.free(words.at(1).unwrap()), "not the start of an allocation");
        assert_eq!(mine(rma, words), [0; 4]);
        rma.free(words).unwrap();
        assert_says(rma.free(words), "not the start of an allocation");
    });
}

fn ranks_that_diverge_all_learn_of_it<R: Routing>() {
    run_rma_on_each_schedule::<R>(5, |rma| {
        let (is_odd, cause) = (rma.rank() == 3, "different collective calls");
        assert_says(rma.alloc::<u8>(100 + usize::from(is_odd)), cause);
        assert_says(if is_odd { rma.add_segment(8).map(drop) } else { rma.barrier() }, cause);
        let arrays = [(); 2].map(|()| rma.alloc::<u8>(1).unwrap());
        assert_says(rma.free(arrays[usize::from(is_odd)]), cause);
        for array in arrays {
            rma.free(array).unwrap();
        }
    });
}

fn a_result_is_claimed_only_from_its_own_context<R: Routing>() {
    run_rma::<R, _>("soft", 1, &config(), |rma| {
        let word = rma.alloc::<u64>(1).unwrap();
        // A new context is likely to be where the last one was.
        let mut stale = rma.context().unwrap().fetch_nbi(word, Amo::Increment, 0).unwrap();
        for _ in 0..20 {
            let mut context = rma.context().unwrap();
            let fresh = context.fetch_nbi(word, Amo::Increment, 0).unwrap();
            assert_says(context.claim(std::mem::replace(&mut stale, fresh)), "another context's");
        }
    });
}

#[test]
fn ranks_that_disagree_all_name_the_rank_and_the_setting() {
    for (odd, cause) in [
        (
            Config { heap_len: 4096, ..config() },
            "rank 2 has the heap size 4096, but rank 0 has 16777216",
        ),
        (Config { qp_num: 2, ..config() }, "rank 2 has qp_num 2, but rank 0 has 1"),
    ] {
        run("soft", 3, |job, device| {
            let config = if job.rank() == 2 { odd.clone() } else { config() };
            assert_says(Rma::<Direct>::new(job, device, &config).map(drop), cause);
        });
    }
    run("soft", 2, |job, device| {
        let joined = match job.rank() {
            0 => Rma::<Direct>::new(job, device, &config()).map(drop),
            _ => Rma::<Relay>::new(job, device, &config()).map(drop),
        };
        assert_says(joined, "rank 1 has the table kind relay, but rank 0 has direct");
    });
}

#[test]
fn a_rank_with_a_bad_setting_leaves_none_waiting() {
    for (bad, cause) in [
        (Config { qp_num: 65, ..config() }, "qp_num is 65, outside 1 to 64"),
        (Config { send_depth: 100, ..config() }, "100"),
        (Config { heap_len: usize::MAX, ..config() }, "a segment's length"),
    ] {
        run("soft", 2, |job, device| {
            let (config, cause) = match job.rank() {
                0 => (config(), "rank 1 could not set up"),
                _ => (bad.clone(), cause),
            };
            assert_says(Rma::<Direct>::new(job, device, &config).map(drop), cause);
        });
    }
}

#[test]
fn ranks_on_different_fabrics_are_told_why_they_cannot_meet() {
    // Another host's software device differs from this one's as any other device does.
    run("soft", 2, |job, device| {
        let device = if job.rank() == 1 { &Plain::open(Settings::default()).0 } else { device };
        let joined = Rma::<Direct>::new(job, device, &Config { heap_len: 4096, ..config() });
        assert_says(joined.map(drop), "rank 1 is on another host, user or kind of device");
    });
}

#[test]
fn a_bad_device_name_says_what_is_wrong() {
    for (name, cause) in [
        ("soft:lax", "soft:strict"),
        ("soft:strict,seed=x", "seed=N"),
        ("soft,max-transfer=15", "max-transfer"),
        ("soft:async,cut@0", "use soft:strict"),
        ("soft:strict,fail=success@0", "name an error status"),
        ("soft:strict,fail=invalid_status@0", "name an error status"),
    ] {
        assert_says(Device::open(name), cause);
    }
    assert_eq!(Device::open("Soft:Strict, SEED=7").unwrap().info().name, "soft:strict,seed=7");
}
