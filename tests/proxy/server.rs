//! The server's rules. Where order matters, the messages are in the rings before it starts.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use udma::proxy::{Address, Client, Error, Handler, Outcome, Request, Result, Server};

const ECHO: Address = Address::new(0x0101, 0);
/// These note their client and body in a log.
const NOTE: Address = Address::new(0x0301, 0);
const NOTE_AND_LOCK: Address = Address::new(0x0302, 0);
const NOTE_IN_TURN: Address = Address::new(0x0303, 0);
const PANIC: Address = Address::new(0x0304, 0);
const REFUSE: Address = Address::new(0x0305, 0);
const QUIT: Address = Address::new(0xFD00, 0);

type Log = Mutex<Vec<(usize, u32)>>;

/// A server with those functions, and its clients, whose waits fail a test instead of hanging it.
fn server<const N: usize>(log: &Log) -> (Server<'_>, [Client; N]) {
    let (mut server, mut turn) = (Server::new(), 0);
    let echo = |request: &mut Request| {
        request.reply(&request.body::<[u64; 15]>()?);
        Ok(Outcome::Done)
    };
    let note = move |request: &mut Request| {
        match request.address() {
            NOTE_IN_TURN if request.client() != turn => return Ok(Outcome::Rollback),
            NOTE_IN_TURN => turn = (turn + 1) % N,
            PANIC => panic!("as asked"),
            REFUSE => return Err(Error::handler("no")),
            _ => {}
        }
        log.lock().unwrap().push((request.client(), request.body()?));
        Ok(if request.address() == NOTE_AND_LOCK { Outcome::Lock } else { Outcome::Done })
    };
    server.register_function(ECHO, echo).unwrap();
    server.register(0x03, 0, note).unwrap();
    let mut clients = [(); N].map(|()| server.client());
    for client in &mut clients {
        client.set_timeout(Some(Duration::from_secs(60)));
    }
    (server, clients)
}

/// The log of clients that have each posted their messages, numbered from 0, and quit.
fn order<const N: usize>(scripts: [&[Address]; N]) -> Vec<(usize, u32)> {
    let log = Log::default();
    let (server, clients) = server::<N>(&log);
    for (mut client, script) in clients.into_iter().zip(scripts) {
        (0_u32..).zip(script).for_each(|(number, &to)| client.post(to, &number).unwrap());
    }
    server.run().unwrap();
    log.into_inner().unwrap()
}

/// The log of a running server, once `body` has dropped its clients.
fn serving<const N: usize>(body: impl FnOnce([Client; N])) -> Vec<(usize, u32)> {
    let log = Log::default();
    let (server, clients) = server(&log);
    thread::scope(|scope| {
        scope.spawn(|| server.run().unwrap());
        body(clients);
    });
    log.into_inner().unwrap()
}

fn words(seed: u64) -> [u64; 15] {
    std::array::from_fn(|index| seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ index as u64)
}

#[test]
fn a_pass_takes_one_message_from_each_client() {
    let log = order([&[NOTE; 3], &[NOTE], &[NOTE; 2]]);
    assert_eq!(log, [(0, 0), (1, 0), (2, 0), (0, 1), (2, 1), (0, 2)]);
}

#[test]
fn a_rollback_keeps_the_message_and_serves_the_others() {
    let log = order([&[NOTE, NOTE, NOTE_IN_TURN, NOTE_IN_TURN], &[NOTE_IN_TURN; 2]]);
    assert_eq!(log, [(0, 0), (0, 1), (0, 2), (1, 0), (0, 3), (1, 1)]);
}

#[test]
fn a_lock_keeps_the_server_on_its_client() {
    let log = order([&[NOTE; 3], &[NOTE_AND_LOCK, NOTE_AND_LOCK, NOTE, NOTE], &[NOTE]]);
    assert_eq!(log, [(0, 0), (1, 0), (1, 1), (1, 2), (2, 0), (0, 1), (1, 3), (0, 2)]);
}

#[test]
fn a_lock_outlasts_an_empty_ring_and_a_flush_but_not_an_error() {
    let log = serving(|[mut holder, mut other]| {
        holder.call::<()>(NOTE_AND_LOCK, &0_u32).unwrap();
        let ticket = other.request(NOTE, &1_u32).unwrap();
        holder.flush().unwrap();
        thread::sleep(Duration::from_millis(10));
        assert!(!other.is_done(&ticket).unwrap());
        holder.call::<()>(NOTE_AND_LOCK, &2_u32).unwrap();
        holder.call::<()>(REFUSE, &()).unwrap_err();
        other.claim::<()>(ticket).unwrap();
    });
    assert_eq!(log, [(0, 0), (0, 2), (1, 1)]);
}

#[test]
fn locked_messages_stay_together() {
    let log = serving::<3>(|clients| {
        thread::scope(|scope| {
            for mut client in clients {
                let batch =
                    |client: &mut Client| (0..100_u32).try_for_each(|n| client.post(NOTE, &n));
                scope.spawn(move || (0..5).try_for_each(|_| client.locked(batch)).unwrap());
            }
        });
    });
    assert_eq!(log.len(), 1500);
    for batch in log.chunks(100) {
        assert!(batch.iter().copied().eq((0..100).map(|number| (batch[0].0, number))));
    }
}

#[test]
fn dispatch_is_by_function_then_by_service_and_instance() {
    let answer = |name: u8| {
        move |request: &mut Request| {
            request.reply(&name);
            Ok(Outcome::Done)
        }
    };
    let mut server = Server::new();
    server.register(1, 0, answer(b'a')).unwrap();
    server.register(1, 255, answer(b'b')).unwrap();
    server.register_function(Address::new(0x0100, 0), answer(b'c')).unwrap();
    let taken = server.register(1, 255, answer(0)).unwrap_err().to_string();
    assert!(taken.starts_with("service 0x01 of instance 255 is taken"), "{taken}");
    assert!(matches!(server.register_function(QUIT, answer(0)), Err(Error::Taken { .. })));
    let mut client = server.client();
    thread::spawn(|| server.run());
    let names = [(0x0101, 0), (0x0100, 0), (0x01FF, 0), (0x0100, 255)]
        .map(|(function, instance)| client.call::<u8>(Address::new(function, instance), &()));
    assert_eq!(&names.map(Result::unwrap), b"acab");
}

#[test]
fn any_number_of_replies_are_claimed_in_any_order() {
    serving(|[mut client, mut other]| {
        let to = |n: u64| if n % 7 == 3 { REFUSE } else { ECHO };
        let mut tickets: Vec<_> =
            (0..300).map(|n| (n, client.request(to(n), &words(n)).unwrap())).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut tickets);
        assert_eq!(client.call::<[u64; 15]>(ECHO, &words(999)).unwrap(), words(999));
        for (n, ticket) in tickets {
            assert!(client.is_done(&ticket).unwrap());
            assert_eq!(client.claim::<[u64; 15]>(ticket).ok(), (to(n) == ECHO).then(|| words(n)));
        }
        let (ticket, _own) = (client.request(ECHO, &words(0)), other.request(ECHO, &words(0)));
        assert!(matches!(other.claim::<[u64; 15]>(ticket.unwrap()), Err(Error::ForeignTicket)));
    });
}

#[test]
fn a_posted_messages_reply_does_not_touch_a_full_reply_ring() {
    serving(|[mut client, mut other]| {
        let tickets: Vec<_> = (0..64).map(|n| client.request(ECHO, &words(n)).unwrap()).collect();
        client.post(ECHO, &words(99)).unwrap();
        (0..70).for_each(|_| other.flush().unwrap());
        for (n, ticket) in (0..).zip(tickets) {
            assert_eq!(client.claim::<[u64; 15]>(ticket).unwrap(), words(n));
        }
    });
}

#[test]
fn a_panic_or_a_wrong_body_is_answered_and_the_server_carries_on() {
    serving(|[mut client]| {
        let mut refusal = |to| client.call::<()>(to, &[0_u8; 3]).unwrap_err().to_string();
        assert_eq!(
            refusal(PANIC),
            "the handler of function 0x0304 of instance 0 panicked: as asked"
        );
        assert_eq!(refusal(REFUSE), "no");
        assert!(refusal(NOTE).starts_with("a body of 3 bytes is no `u32`, which has 4"));
        assert!(matches!(client.call::<u8>(ECHO, &words(1)), Err(Error::WrongBody { .. })));
        assert_eq!(client.call::<[u64; 15]>(ECHO, &words(2)).unwrap(), words(2));
    });
}

#[test]
fn what_follows_a_failed_post_is_skipped_until_the_client_hears_of_it() {
    let log = serving(|[mut client]| {
        client.post(REFUSE, &()).unwrap();
        client.post(NOTE, &1_u32).unwrap();
        assert!(matches!(client.call::<()>(NOTE, &2_u32), Err(Error::Handler(_))));
        client.post(NOTE, &3_u32).unwrap();
        client.post(PANIC, &()).unwrap();
        assert!(matches!(client.quit(), Err(Error::Panicked { .. })));
    });
    assert_eq!(log, [(0, 3)]);
}

#[test]
fn the_server_returns_a_failure_that_no_client_heard() {
    let log = Log::default();
    let (server, [mut client]) = server(&log);
    client.post(REFUSE, &()).unwrap();
    drop(client);
    assert!(matches!(server.run(), Err(Error::Handler(_))));
}

#[test]
fn a_full_ring_times_out_and_still_takes_the_quit() {
    let log = Log::default();
    let (server, [mut client]) = server(&log);
    client.set_timeout(Some(Duration::from_millis(2)));
    (0..63_u32).for_each(|number| client.post(NOTE, &number).unwrap());
    assert!(matches!(client.post(NOTE, &63_u32), Err(Error::Driver(udma::Error::TimedOut { .. }))));
    drop(client);
    server.run().unwrap();
    assert!(log.into_inner().unwrap().into_iter().eq((0..63).map(|number| (0, number))));
}

#[test]
fn a_late_reply_is_not_taken_for_the_next() {
    let log = Log::default();
    let (server, [mut client]) = server(&log);
    client.set_timeout(Some(Duration::ZERO));
    client.call::<[u64; 15]>(ECHO, &words(1)).unwrap_err();
    client.set_timeout(None);
    thread::scope(|scope| {
        scope.spawn(|| server.run());
        let mut client = client;
        assert_eq!(client.call::<[u64; 15]>(ECHO, &words(2)).unwrap(), words(2));
    });
}

#[test]
fn dropping_the_server_wakes_its_clients() {
    let log = Log::default();
    let (server, [mut caller, mut poster]) = server(&log);
    thread::scope(|scope| {
        let waits = [
            scope.spawn(move || caller.flush()),
            scope.spawn(move || (0..64_u32).try_for_each(|number| poster.post(NOTE, &number))),
        ];
        thread::sleep(Duration::from_millis(10));
        drop(server);
        for wait in waits {
            assert!(matches!(wait.join().unwrap(), Err(Error::Disconnected)));
        }
    });
}

#[test]
fn no_wake_up_is_lost_around_the_moment_of_falling_asleep() {
    // Either side sleeps after about 200 µs. A lost wake-up ends in the client's time-out.
    let dawdle = |micros| {
        let start = Instant::now();
        while start.elapsed() < Duration::from_micros(micros) {}
    };
    let mut server = Server::new();
    let slow = move |request: &mut Request| request.body().map(dawdle).map(|()| Outcome::Done);
    server.register_function(NOTE, slow).unwrap();
    let mut client = server.client();
    let patience = Duration::from_secs(30);
    client.set_timeout(Some(patience));
    thread::spawn(|| server.run());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        dawdle(random.u64(180..260));
        let start = Instant::now();
        client.call::<()>(NOTE, &random.u64(180..260)).unwrap();
        assert!(start.elapsed() < patience);
    }
    (0..200).for_each(|_| client.post(NOTE, &random.u64(180..260)).unwrap());
    client.quit().unwrap();
}

#[test]
fn an_idle_server_sleeps() {
    /// The server tends its handlers each time it falls asleep.
    struct Naps<'a>(&'a AtomicUsize);
    impl Handler for Naps<'_> {
        fn handle(&mut self, _: &mut Request) -> Result<Outcome> {
            Ok(Outcome::Done)
        }
        fn tend(&mut self) -> bool {
            self.0.fetch_add(1, Relaxed);
            false
        }
    }
    let naps = AtomicUsize::new(0);
    let mut server = Server::new();
    server.register_function(NOTE, Naps(&naps)).unwrap();
    let client = server.client();
    thread::scope(|scope| {
        scope.spawn(|| server.run());
        while naps.load(Relaxed) == 0 {
            thread::sleep(Duration::from_millis(1));
        }
        thread::sleep(Duration::from_millis(100));
        let naps = naps.load(Relaxed);
        client.quit().unwrap();
        assert!(naps <= 2, "{naps}");
    });
}

/// What goes wrong in the vendor's server, and must not here.
mod vendor_faults {
    use super::*;

    #[test]
    fn an_unknown_service_function_or_instance_is_answered() {
        serving(|[mut client]| {
            for (function, instance) in [(0x0200, 0), (0x0102, 0), (0x0301, 1), (0xFD77, 0), (0, 0)]
            {
                let to = Address::new(function, instance);
                assert!(
                    matches!(client.call::<()>(to, &()), Err(Error::NoHandler(at)) if at == to)
                );
                client.post(to, &()).unwrap();
                assert!(matches!(client.flush(), Err(Error::NoHandler(at)) if at == to));
            }
        });
    }

    #[test]
    fn a_quit_releases_the_lock() {
        assert_eq!(order([&[NOTE_AND_LOCK], &[NOTE; 2]]), [(0, 0), (1, 0), (1, 1)]);
    }

    #[test]
    fn quits_are_counted_per_client() {
        let log = order([&[QUIT, QUIT, NOTE], &[NOTE; 4]]);
        assert_eq!(log, [(1, 0), (1, 1), (1, 2), (1, 3)]);
    }
}
