//! Writes and reads, and their order.

use udma::hcomm::{Notify, Transfer};
use udma::rma::Local;

use crate::rank::{LONG, Rank, fails, on, on_each_schedule};
use crate::support::ranks::STRICT;

/// Each task uses what the one before it moved, by every kind of path.
#[expect(clippy::many_single_char_names, reason = "the arrays are only stations on the way")]
fn relay(rank: &mut Rank<'_>, is_stalled: bool) {
    let pattern = |rank: usize| (0..100).map(|at| rank * 1000 + at).collect::<Vec<_>>();
    let start = rank.array(&pattern(rank.me));
    let [a, b, c, d, e, f] = [(); 6].map(|()| rank.array(&[0; 100]));
    let (gate, own, next, last) = (Notify::new(), rank.ahead(0), rank.ahead(1), rank.ahead(2));
    let stream = &mut rank.stream;
    if is_stalled {
        stream.wait(&gate, LONG).unwrap();
    }
    stream.transfer(&next, Transfer::write(a, start)).unwrap();
    stream.transfer(&next, Transfer::read(b, a)).unwrap();
    stream.transfer(&last, Transfer::write(c, b)).unwrap();
    stream.start(&last, Transfer::read(d, c)).unwrap();
    stream.transfer(&own, Transfer::write(e, d)).unwrap();
    stream.transfer(&next, Transfer::write(a, f)).unwrap();
    stream.transfer(&next, Transfer::write(a, e)).unwrap();
    stream.transfer(&next, Transfer::read(f, a).notify(0)).unwrap();
    stream.copy(b, f).unwrap();
    stream.wait_remote(&last, 0, LONG).unwrap();
    gate.record();
    stream.join().unwrap();
    assert_eq!(rank.values(b), pattern(rank.me));
    assert_eq!(rank.values(a), pattern(last.peer()));
}

#[test]
fn tasks_take_effect_in_order() {
    let both =
        |rank: &mut Rank<'_>| [false, true].into_iter().for_each(|stalled| relay(rank, stalled));
    on_each_schedule(3, both);
    for seed in 2..6 {
        on(&format!("soft:strict,seed={seed},max-transfer=96"), 3, both);
    }
}

#[test]
fn the_last_of_many_writes_wins_and_a_notify_follows_it() {
    on_each_schedule(2, |rank| {
        let values = rank.array(&(0..600_u64).collect::<Vec<_>>());
        let (word, peer) = (rank.array(&[0]), rank.ahead(1));
        for index in 0..600 {
            rank.stream.transfer(&peer, Transfer::write(word, values.at(index).unwrap())).unwrap();
        }
        rank.stream.record_remote(&peer, 0).unwrap();
        peer.wait(0, LONG).unwrap();
        assert_eq!(rank.values(word), [599]);
    });
}

#[test]
fn the_local_side_may_be_any_memory_of_any_length() {
    on_each_schedule(2, |rank| {
        let peer = rank.ahead(1);
        for len in [0, 1, 200_001] {
            let sent: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
            let (mut back, inbox) = (vec![0_u8; len], rank.array(&vec![0_u8; len]));
            // SAFETY: neither vector is touched until the stream is joined.
            let (source, into) =
                unsafe { (Local::borrowed(&raw const *sent), Local::borrowed(&raw mut *back)) };
            rank.stream.transfer(&peer, Transfer::write(inbox, source).notify(1)).unwrap();
            rank.stream.transfer(&peer, Transfer::read(into, inbox)).unwrap();
            peer.wait(1, LONG).unwrap();
            assert!(rank.values(inbox) == sent);
            rank.settle();
            assert!(back == sent);
        }
    });
}

#[test]
fn a_channel_works_without_a_stream() {
    on_each_schedule(2, |rank| {
        let mine = rank.array(&[rank.me + 1; 40]);
        let ([inbox, copy], peer) = ([(); 2].map(|()| rank.array(&[0; 40])), rank.ahead(1));
        peer.start(Transfer::write(inbox, mine)).unwrap();
        peer.record(0).unwrap();
        peer.wait(0, LONG).unwrap();
        assert_eq!(rank.values(inbox), [peer.peer() + 1; 40]);

        // Either fence covers what either side started.
        rank.stream.start(&peer, Transfer::read(copy, mine)).unwrap();
        peer.fence().unwrap();
        assert_eq!(rank.values(copy), [peer.peer() + 1; 40]);
        peer.start(Transfer::read(copy, inbox)).unwrap();
        rank.stream.fence(&peer).unwrap();
        assert_eq!(rank.values(copy), [rank.me + 1; 40]);
    });
}

#[test]
fn a_peers_addresses_name_its_heap_and_added_segments() {
    on(STRICT, 2, |rank| {
        let peer = rank.ahead(1);
        for array in [rank.array(&[0_u8; 100]), rank.rma.add_segment(4096).unwrap()] {
            let mine = rank.rma.heap().view(array).unwrap().bytes().addr();
            let all = rank.rma.job().all_gather(&mine.to_le_bytes()).unwrap();
            let theirs = u64::from_le_bytes(all.as_chunks().0[peer.peer()]);
            assert_eq!(peer.remote_address(mine as *const u8).unwrap(), theirs);
            assert_eq!(peer.locate(theirs + 3, 9).unwrap(), array.part(3, 9).unwrap());
            fails(peer.locate(theirs, 1 << 40), "not in one symmetric segment");
        }
        fails(peer.remote_address(&0), "not in one symmetric segment");
    });
}
