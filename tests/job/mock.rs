//! The client against a mock of Slurm's `pmi2` plugin, healthy or with one reply replaced.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::{Barrier, Mutex};
use std::thread;

use udma::job::Job;

use crate::support::{Ended, LENGTHS, Program, exchange, fail};

/// Like Slurm, it takes each read of 1024 bytes for one request, and shows a value only after a
/// barrier.
struct Slurm<'a> {
    barrier: Barrier,
    pending: Mutex<Vec<(String, String)>>,
    store: Mutex<HashMap<String, String>>,
    finalized: Mutex<usize>,
    max_value: usize,
    /// A command, and what to send in place of its reply before hanging up.
    fault: Option<(&'a str, &'a str)>,
}

impl Slurm<'_> {
    fn new(size: usize) -> Self {
        Self {
            barrier: Barrier::new(size),
            pending: Mutex::default(),
            store: Mutex::default(),
            finalized: Mutex::default(),
            max_value: 1024,
            fault: None,
        }
    }

    fn run(&self, program: &Program, size: usize) -> Vec<Ended> {
        thread::scope(|scope| {
            let start = |rank: usize| {
                let (ours, theirs) = UnixStream::pair().unwrap();
                scope.spawn(|| self.serve(ours));
                let mut command = program.command();
                command.env("PMI_FD", "0").stdin(OwnedFd::from(theirs));
                command.env("PMI_RANK", rank.to_string()).env("PMI_SIZE", size.to_string());
                command.env("SLURM_STEP_NUM_TASKS", size.to_string());
                command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
            };
            let ranks: Vec<_> = (0..size).map(start).collect();
            ranks.into_iter().map(|rank| rank.wait_with_output().unwrap().into()).collect()
        })
    }

    fn serve(&self, mut socket: UnixStream) {
        let mut buffer = [0; 1024];
        while let Ok(len @ 1..) = socket.read(&mut buffer) {
            let line = str::from_utf8(&buffer[..len]).unwrap().strip_suffix('\n').unwrap();
            assert!(!line.contains('\n'), "pipelined requests: {line:?}");
            if let Some((command, reply)) = self.fault
                && line.split(' ').next().unwrap()[4..] == *command
            {
                return socket.write_all(reply.as_bytes()).unwrap();
            }
            socket.write_all(format!("cmd={}\n", self.answer(line)).as_bytes()).unwrap();
        }
    }

    fn answer(&self, line: &str) -> String {
        let fields: HashMap<_, _> = line.split(' ').map(|f| f.split_once('=').unwrap()).collect();
        match fields["cmd"] {
            "init" => {
                assert_eq!(line, "cmd=init pmi_version=1 pmi_subversion=1");
                "response_to_init rc=0 pmi_version=1 pmi_subversion=1".into()
            }
            "get_maxes" => {
                format!("maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max={}", self.max_value)
            }
            "get_my_kvsname" => "my_kvsname rc=0 kvsname=1234.0".into(),
            "put" => {
                assert!(fields["key"].len() < 64 && fields["value"].len() < self.max_value);
                self.pending.lock().unwrap().push((fields["key"].into(), fields["value"].into()));
                "put_result rc=0".into()
            }
            "barrier_in" => {
                if self.barrier.wait().is_leader() {
                    for (key, value) in self.pending.lock().unwrap().drain(..) {
                        assert_eq!(self.store.lock().unwrap().insert(key, value), None);
                    }
                }
                self.barrier.wait();
                "barrier_out rc=0".into()
            }
            "get" => match self.store.lock().unwrap().get(fields["key"]) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=1".into(),
            },
            "finalize" => {
                *self.finalized.lock().unwrap() += 1;
                "finalize_ack rc=0".into()
            }
            _ => panic!("unknown request {line:?}"),
        }
    }
}

#[test]
fn ranks_gather_and_finalize_within_the_limits_of_slurm() {
    let program = Program::new(|| exchange(Job::from_env().unwrap(), &LENGTHS));
    for max_value in [1024, 32] {
        let slurm = Slurm { max_value, ..Slurm::new(3) };
        slurm.run(&program, 3).iter().for_each(|rank| rank.assert(0, ""));
        assert_eq!(*slurm.finalized.lock().unwrap(), 3);
    }
}

#[test]
fn a_bad_reply_is_an_error_that_names_it() {
    let program =
        Program::new(|| fail(&Job::from_env().and_then(|mut j| j.all_gather(b"x")).unwrap_err()));
    let endless = "x".repeat(5000);
    let long_name = format!("cmd=my_kvsname kvsname={}\n", "n".repeat(2000));
    for (command, reply, message) in [
        ("init", "", "PMI `init` to the launcher failed: the connection is closed"),
        ("init", "hello\n", "\"hello\" is not a PMI-1 line"),
        ("init", &endless, "longer than the limit of 4096 bytes"),
        ("init", "cmd=response_to_init rc=1\n", "refused"),
        ("get_maxes", "cmd=appnum\n", "expected `cmd=maxes`"),
        ("get_maxes", "cmd=maxes keylen_max=64\n", "no valid `vallen_max`"),
        ("get_maxes", "cmd=maxes keylen_max=64 vallen_max=0\n", "`vallen_max` is 0"),
        ("get_my_kvsname", &long_name, "no valid `kvsname`"),
        ("barrier_in", "cmd=barrier_o", "`barrier_in` to the launcher failed: the connection"),
        ("barrier_in", "cmd=barrier_out rc=-1 msg=no_route\n", "no_route"),
        ("put", "cmd=put_result rc=1\n", "PMI `put`"),
        ("get", "cmd=get_result rc=1\n", "refused"),
        ("get", "cmd=get_result rc=0 value=junk\n", "not what a rank stored"),
        ("get", "cmd=get_result rc=0 value=2:AAAA\n", "not what a rank stored"),
        ("get", "cmd=get_result rc=0 value=4:!!!!\n", "not what a rank stored"),
    ] {
        // A barrier of one, since the ranks fail at different points.
        let slurm = Slurm { fault: Some((command, reply)), ..Slurm::new(1) };
        slurm.run(&program, if command == "get" { 2 } else { 1 })[0].assert(2, message);
        assert_eq!(*slurm.finalized.lock().unwrap(), 0);
    }
}
