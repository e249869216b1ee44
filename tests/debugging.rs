//! What a user gets when a job goes wrong: errors that name the request, dumps, and logs.

use std::io::Write;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use udma::sqe::{Opcode, Token};
use udma::{Access, Device, Error, Protection, QueueConfig, QueuePair, RemoteSegment, Rights};
use udma::{Segment, Status, Work};

const TOKEN: u32 = 0x5ec2_e7ab;
const LONG: Duration = Duration::from_secs(60);

fn rig(name: &str, rights: Rights) -> (Device, QueuePair, Segment, RemoteSegment) {
    let device = Device::open(name).unwrap();
    let protection = Protection::Chosen(Token(TOKEN));
    let pair = device.queue_pair(&QueueConfig { protection, ..QueueConfig::default() }).unwrap();
    let segment = device.allocate(4096, Access { rights, protection }).unwrap();
    let remote = device.connect(&pair.address()).unwrap().import(&segment.descriptor()).unwrap();
    (device, pair, segment, remote)
}

fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in: {text}");
    }
    assert!(!text.contains(&TOKEN.to_string()) && !text.contains(&format!("{TOKEN:x}")), "{text}");
}

/// What `work` logs on this thread, at every level.
fn logged(work: impl FnOnce()) -> String {
    #[derive(Clone, Default)]
    struct Log(Arc<Mutex<Vec<u8>>>);

    impl Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    tracing::subscriber::with_default(
        subscriber.with_writer(move || writer.clone()).finish(),
        work,
    );
    String::from_utf8(log.0.lock().unwrap().clone()).unwrap()
}

#[test]
fn a_failure_names_its_queue_peer_path_indices_and_request() {
    let (device, mut pair, segment, remote) = rig("soft", Rights::Read);
    pair.post(Work::nop().unsignalled()).unwrap();
    // Three blocks, from block 1.
    pair.post(Work::put(&[7; 100], remote.at(64)).unsignalled()).unwrap();
    let failed = pair.wait(LONG).unwrap();
    let incident = failed.incident.as_deref().unwrap();
    assert_eq!((failed.status, incident.index.0, incident.pi.0), (Status::RemoteAccessAbort, 1, 4));
    assert_eq!((incident.request.opcode, incident.request.len), (Opcode::Write, 100));

    let place = format!("at {:#x} in segment {}", segment.addr() + 64, segment.descriptor().id);
    let route = format!("of {} over path {}", device.info().eid, remote.target().tpn());
    let queue = format!("at block 1 of queue {}", pair.address().id);
    assert_has(
        &failed.ok().unwrap_err().to_string(),
        &["write of 100 bytes", &place, &route, &queue],
    );
    let blocking = pair.fetch_add(remote.at(8), 1_u64).unwrap_err().to_string();
    assert_has(&blocking, &["faa of 8 bytes", "at block 4 "]);
}

#[test]
fn a_long_wait_logs_the_state_once_and_its_time_out_names_the_oldest_request() {
    let log = logged(|| {
        let (_device, mut pair, _segment, remote) =
            rig("soft:strict,seed=1,stall=600000@0", Rights::All);
        pair.post(Work::put(&[1; 24], remote.at(0))).unwrap();
        pair.post(Work::nop()).unwrap();
        assert_has(
            &pair.dump(),
            &["Ready, ci 0, pi 3", "oldest unfinished: strong write of 24 bytes"],
        );
        let error = pair.wait(Duration::from_millis(5500)).unwrap_err();
        assert!(matches!(error, Error::TimedOut { oldest: Some(_), .. }));
        assert_has(&error.to_string(), &["write of 24 bytes", "at block 0 ", "(pi 3)"]);
    });
    assert_eq!(log.matches("oldest unfinished").count(), 1, "{log}");
    assert_has(&log, &["WARN", "no completion for"]);
}

#[test]
fn a_long_wait_for_a_message_logs_the_state_once_and_is_no_warning() {
    let log = logged(|| {
        let (device, mut pair, _segment, _remote) = rig("soft", Rights::All);
        pair.post_receive(0, device.buffer(8).unwrap()).unwrap();
        pair.wait_message(Duration::from_millis(5500)).unwrap_err();
    });
    assert_eq!(log.matches("1 receives posted").count(), 1, "{log}");
    assert!(log.contains("no message for") && !log.contains("WARN"), "{log}");
}

#[test]
fn each_wqe_and_cqe_is_traced_with_no_token() {
    let log = logged(|| {
        let (_device, mut pair, _segment, remote) = rig("soft", Rights::All);
        let mut batch = pair.batch();
        batch.post(Work::put(&[1; 8], remote.at(0)).unsignalled()).unwrap();
        batch.post(Work::put_signal(&[1; 8], remote.at(0), remote.at(8), 1)).unwrap();
        batch.ring();
        pair.wait(LONG).unwrap();
        pair.get(&mut [0; 8], remote.at(0)).unwrap();
        pair.recover().unwrap();
    });
    // The third CQE ends the flush.
    assert_eq!((log.matches(" WQE ").count(), log.matches(" CQE ").count()), (3, 3), "{log}");
    assert_has(&log, &["device opened", "queue created", "write_notify", "queue ready again"]);
}

#[test]
fn the_command_logs_only_when_asked() {
    let stderr = |setting| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_udma"));
        command.args(["perf", "--device", "soft", "--op", "put", "--size", "8", "--time", "1ms"]);
        String::from_utf8(command.env("UDMA_LOG", setting).output().unwrap().stderr).unwrap()
    };
    assert_eq!(stderr(""), "");
    assert_has(&stderr("DEBUG"), &["segment registered"]);
    assert_has(&stderr("verbose"), &["\"verbose\" is not a level"]);
    assert_has(&stderr("1"), &["\"1\" is not a level"]);
}
