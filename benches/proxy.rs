//! The message server beside crossbeam-channel's bounded channel, and beside a context of one's own.

#[path = "../tests/support/ranks.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod ranks;
#[path = "support/side_by_side.rs"]
mod side_by_side;

use std::hint::black_box;

use crossbeam_channel::bounded;
use side_by_side::{Role, Row, beside, compare, time};
use udma::proxy::{Address, Client, Outcome, Request, Server};
use udma::rma::Rma;

const TRIPS: u32 = 2_000;
const MESSAGES: u32 = 10_000;
const SLOTS: usize = 64;
const TO: Address = Address::new(0x0101, 0);

/// Times `body` after a round trip has shown the server to be running.
fn served(mut server: Server, count: u32, body: impl FnOnce(&mut Client)) -> f64 {
    let mut client = server.client();
    beside(
        || server.run().unwrap(),
        move || {
            client.flush().unwrap();
            time(count, || body(&mut client))
        },
    )
}

fn proxy_trip<const WORDS: usize>() -> f64 {
    let mut server = Server::new();
    let echo = |request: &mut Request| {
        request.reply(&request.body::<[u64; WORDS]>()?);
        Ok(Outcome::Done)
    };
    server.register_function(TO, echo).unwrap();
    served(server, TRIPS, |client| {
        for body in (0..TRIPS).map(|trip| [u64::from(trip); WORDS]) {
            assert_eq!(client.call::<[u64; WORDS]>(TO, &body).unwrap(), body);
        }
    })
}

fn channel_trip<const WORDS: usize>() -> f64 {
    let ((ask, requests), (answer, replies)) = (bounded(SLOTS), bounded(SLOTS));
    beside(
        || requests.iter().for_each(|body| answer.send(body).unwrap()),
        move || {
            let trip = |body| {
                ask.send(body).unwrap();
                assert_eq!(replies.recv().unwrap(), body);
            };
            trip([0; WORDS]);
            time(TRIPS, || (0..TRIPS).for_each(|number| trip([u64::from(number); WORDS])))
        },
    )
}

/// Checks that a stream's bodies count up from 0.
fn checker<const WORDS: usize>() -> impl FnMut([u64; WORDS]) {
    let mut next = 0;
    move |body| {
        assert!(body.iter().all(|&word| word == next));
        next += 1;
    }
}

fn proxy_stream<const WORDS: usize>() -> f64 {
    let (mut server, mut check) = (Server::new(), checker::<WORDS>());
    let sink = move |request: &mut Request| request.body().map(&mut check).map(|()| Outcome::Done);
    server.register_function(TO, sink).unwrap();
    served(server, MESSAGES, |client| {
        (0..MESSAGES).for_each(|number| client.post(TO, &[u64::from(number); WORDS]).unwrap());
        client.flush().unwrap();
    })
}

fn channel_stream<const WORDS: usize>() -> f64 {
    let ((send, bodies), (tell, news)) = (bounded(SLOTS), bounded(1));
    beside(
        || {
            tell.send(()).unwrap();
            bodies.iter().take(MESSAGES as usize).for_each(checker::<WORDS>());
            tell.send(()).unwrap();
        },
        move || {
            news.recv().unwrap();
            time(MESSAGES, || {
                (0..MESSAGES).for_each(|number| send.send([u64::from(number); WORDS]).unwrap());
                news.recv().unwrap();
            })
        },
    )
}

fn messages<const WORDS: usize>() {
    compare(
        Row { op: "round trip", size: 8 * WORDS, is_stream: false },
        Role::Peer,
        &[("crossbeam-channel", &channel_trip::<WORDS>), ("proxy", &proxy_trip::<WORDS>)],
    );
    compare(
        Row { op: "stream", size: 8 * WORDS, is_stream: true },
        Role::Peer,
        &[("crossbeam-channel", &channel_stream::<WORDS>), ("proxy", &proxy_stream::<WORDS>)],
    );
}

fn puts(rma: &mut Rma, len: usize) {
    let bytes = rma.alloc::<u8>(len).unwrap();
    let own = || {
        let mut context = rma.context().unwrap();
        context.connect_all().unwrap();
        time(MESSAGES, || {
            (0..MESSAGES).for_each(|_| context.put_nbi(black_box(bytes), bytes, 1).unwrap());
            context.quiet().unwrap();
        })
    };
    let shared = || {
        let (mut server, mut context) = (Server::new(), rma.context().unwrap());
        context.connect_all().unwrap();
        server.register_rma(0, context).unwrap();
        served(server, MESSAGES, |client| {
            (0..MESSAGES).for_each(|_| client.rma(0).put(black_box(bytes), bytes, 1).unwrap());
            client.rma(0).quiet().unwrap();
        })
    };
    if rma.rank() == 0 {
        let row = Row { op: "put", size: len, is_stream: true };
        compare(row, Role::Limit, &[("own context", &own), ("proxy", &shared)]);
    }
}

fn main() {
    messages::<1>();
    messages::<7>();
    messages::<15>();
    ranks::run_rma("soft", 2, &ranks::config(), |rma| {
        puts(rma, 8);
        puts(rma, 16 << 10);
    });
}
