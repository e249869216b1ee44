//! A driver in C, which knows only the vendor's layout, on the queues of an exported table.
#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::mem::transmute;
use std::process::{self, Command};
use std::sync::OnceLock;
use std::{env, fs};

use nix::libc::{RTLD_NOW, dlopen, dlsym};
use udma::provider::Mapping;
use udma::qp_table::{Direct, Image, Kind, Relay, Route, Routing};
use udma::rma::{Compare, Rma};
use udma::sqe::Opcode;

use crate::cluster::Cluster;
use crate::export::{attach, near_wrap, on};
use crate::support::ranks;

#[derive(Clone, Copy)]
#[repr(C)]
struct Request {
    opcode: u32,
    pe: u32,
    relay: u32,
    qp: u32,
    offset: u64,
    local: u64,
    len: u64,
    operands: [u64; 2],
}

/// A request for 8 bytes.
fn request(opcode: Opcode, route: Route, offset: u64) -> Request {
    let (pe, qp) = (route.pe as u32, route.qp as u32);
    let relay = route.relay.map_or(u32::MAX, |relay| relay as u32);
    Request { opcode: opcode as u32, pe, relay, qp, offset, local: 0, len: 8, operands: [0; 2] }
}

type Post = unsafe extern "C" fn(*const u8, &Request) -> u32;
type Quiet = unsafe extern "C" fn(*const u8, &Request, &mut u64) -> u32;

fn build(kind: Kind) -> (Post, Quiet) {
    let path = format!("{}/client-{kind}-{}.so", env!("CARGO_TARGET_TMPDIR"), process::id());
    let compiler = env::var("CC").unwrap_or_else(|_| "cc".into());
    let mut words = compiler.split_whitespace();
    let built = Command::new(words.next().unwrap_or("cc"))
        .args(words)
        .args(["-std=c11", "-Wall", "-Wextra", "-Wconversion", "-Werror", "-shared", "-fPIC"])
        .arg(format!("-DRELAY={}", u8::from(kind == Kind::Relay)))
        .args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/qp_table/client.c"), "-o", &path])
        .status();
    assert!(built.expect("a C compiler, as `cc` or in CC").success());
    // SAFETY: the library has no initialisers, and these are the types of its functions.
    unsafe {
        let library = dlopen(CString::new(&*path).unwrap().as_ptr(), RTLD_NOW);
        fs::remove_file(path).unwrap();
        assert!(!library.is_null(), "CC must build for the tests' own target");
        let post = transmute::<*mut c_void, Option<Post>>(dlsym(library, c"client_post".as_ptr()));
        let quiet =
            transmute::<*mut c_void, Option<Quiet>>(dlsym(library, c"client_quiet".as_ptr()));
        (post.unwrap(), quiet.unwrap())
    }
}

struct Client {
    functions: (Post, Quiet),
    image: Mapping,
}

impl Client {
    fn new(image: &Image) -> Self {
        static BUILDS: [OnceLock<(Post, Quiet)>; 2] = [const { OnceLock::new() }; 2];
        let kind = image.shape().kind;
        let functions = *BUILDS[kind as usize].get_or_init(|| build(kind));
        Self { functions, image: image.to_memory().unwrap() }
    }

    fn post(&self, request: Request) {
        // SAFETY: each test keeps its queues and its local memory until the work has ended.
        assert_eq!(unsafe { self.functions.0(self.image.as_ptr(), &request) }, 0);
    }

    /// Posts and waits. Returns the result cell, or the status and substatus.
    fn call(&self, request: Request) -> Result<u64, u32> {
        self.post(request);
        let mut result = 0;
        // SAFETY: as above.
        match unsafe { self.functions.1(self.image.as_ptr(), &request, &mut result) } {
            0 => Ok(result),
            status => Err(status),
        }
    }
}

fn every_operation_on_every_route<R: Routing>(device: &str) {
    let cluster = near_wrap(device, 4);
    let exported = cluster.table::<R>(1, 2).export().unwrap();
    let (client, own) = (Client::new(exported.image()), &cluster.heaps[1]);
    for (number, (route, _)) in (1..).zip(exported.image().entries()) {
        let (at, data) = (1024 * number, vec![number as u8; 500]);
        own.write(0, &data).unwrap();
        let put = Request { local: own.addr(), len: 500, ..request(Opcode::Write, route, at) };
        client.call(put).unwrap();
        assert_eq!(cluster.heaps[route.pe].range(at as usize, 500).unwrap().to_vec(), data);
        client
            .call(Request { opcode: Opcode::Read as u32, local: own.addr() + 512, ..put })
            .unwrap();
        assert_eq!(own.range(512, 500).unwrap().to_vec(), data);

        let word = |opcode, operands| Request { operands, ..request(opcode, route, at + 512) };
        let notify =
            Request { opcode: Opcode::WriteNotify as u32, operands: [at + 512, 100], ..put };
        client.call(notify).unwrap();
        assert_eq!(client.call(word(Opcode::Cas, [1000, 100])), Ok(100));
        // More than two laps, with two-block WQEs across the ring's end.
        (0..70).for_each(|_| client.post(word(Opcode::Faa, [3, 0])));
        assert_eq!(client.call(word(Opcode::Faa, [1, 0])), Ok(1210));
        assert_eq!(cluster.word(route.pe, at as usize + 512), 1211);
    }
    for (route, _) in exported.image().entries() {
        let (near, far) = route.relay.map_or((route.pe, 1), |relay| (relay, relay));
        assert_eq!(cluster.requests((1, near), (route.pe, far)), 2 * 75, "{route}");
    }
}

#[test]
fn it_drives_a_direct_table() {
    for device in ["soft:async", "soft"] {
        every_operation_on_every_route::<Direct>(device);
    }
}

#[test]
fn it_drives_a_relay_table() {
    every_operation_on_every_route::<Relay>("soft:async,registered-only");
}

#[test]
fn its_relayed_traffic_passes_a_cut_link() {
    let cluster = Cluster::new("soft:async", 3);
    let exported = cluster.table::<Relay>(0, 1).export().unwrap();
    let client = Client::new(exported.image());
    cluster.set_link(0, 1, false);
    let add = |route| client.call(Request { operands: [5, 0], ..request(Opcode::Faa, route, 0) });
    assert_eq!(add(Route::to(1)), Err(0x0500), "ack_timeout");
    assert_eq!(add(Route::to(1).via(2)), Ok(0));
    assert_eq!(cluster.word(1, 0), 5);
}

#[test]
fn it_takes_turns_with_our_driver() {
    let cluster = near_wrap("soft:async", 2);
    let exported = cluster.table::<Direct>(0, 1).export().unwrap();
    let client = Client::new(exported.image());
    let add = Request { operands: [1, 0], ..request(Opcode::Faa, Route::to(1), 0) };
    let mut sum = 0;
    for outstanding in [0, 1, 7, 32, 45] {
        (0..outstanding).for_each(|_| client.post(add));
        let mut attached = attach(&client.image, Kind::Direct, &on(cluster.device(0))).unwrap();
        let link = attached.link(1).unwrap();
        assert_eq!(link.pair.fetch_add(link.heap.at(0), 100_u64).unwrap(), sum + outstanding);
        link.pair.post(udma::Work::nop().unsignalled()).unwrap();
        attached.detach().unwrap();
        sum += outstanding + 101;
        assert_eq!(client.call(add), Ok(sum - 1));
    }
}

#[test]
fn it_reaches_the_symmetric_heap_of_a_job() {
    ranks::run_rma("soft:async", 3, &ranks::config(), |rma: &mut Rma| {
        let (outbox, inbox) = (rma.alloc::<u64>(1).unwrap(), rma.alloc::<u64>(1).unwrap());
        let (me, exported) = (rma.rank(), rma.export().unwrap());
        let view = |word| rma.heap().view(word).unwrap();
        view(outbox).set(0, 100 + me as u64).unwrap();
        let offset = view(inbox).bytes().addr() - exported.heap().addr;
        let put = request(Opcode::Write, Route::to((me + 1) % 3), offset);
        let put = Request { local: view(outbox).bytes().addr(), ..put };
        Client::new(exported.image()).call(put).unwrap();
        rma.wait_until(inbox, Compare::Eq, 100 + (me as u64 + 2) % 3).unwrap();
    });
}
