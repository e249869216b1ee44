//! The commands that only report: a jetty's state and indices, and the device's error registers.

use std::os::fd::RawFd;
use std::ptr;

use nix::errno::Errno;

use super::commands::{handle, require};
use super::engine::Stage;
use super::parser::Request;
use super::{Answer, Revision, State};

fn place<T>(addr: u64) -> *mut T {
    ptr::with_exposed_provenance_mut(addr as usize)
}

impl State {
    /// # Safety
    ///
    /// Each address in the request must be valid for the length that goes with it.
    pub(super) unsafe fn query_jetty(&self, context: RawFd, request: &mut Request) -> Answer {
        let jetty = self.objects.jettys.get(&handle(request, "handle"));
        let jetty = jetty.filter(|jetty| jetty.context == context).ok_or(Errno::EINVAL)?;
        if request.name == "QUERY_JETTY" {
            let stages = [Stage::Reset, Stage::Ready, Stage::Suspended, Stage::Error];
            request.set("state", stages.iter().position(|&it| it == jetty.stage).unwrap() as u64);
            return Ok(());
        }
        require(self.setup.revision != Revision::December2025 && request.get("len") == 2)?;
        let index = match request.get("opt") {
            0x10 => jetty.rung(),
            0x12 => jetty.twin.sent,
            _ => return Err(Errno::EINVAL),
        };
        // SAFETY: the caller's promise.
        unsafe { place::<u16>(request.get("buf")).write_unaligned(index.0 as u16) };
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Self::query_jetty`], and so for the addresses that those lead to.
    pub(super) unsafe fn read_registers(&self, request: &Request) -> Answer {
        let (opcode, is_new) = (request.get("opcode"), self.setup.revision == Revision::July2026);
        let (lengths, most) = match (opcode, is_new) {
            (10, true) => ([40, 56], 42),
            (10, false) => ([8, 24], 42),
            (11, true) => ([40, 24], 9),
            (11, false) => ([4, 24], 9),
            _ => return Err(Errno::EINVAL),
        };
        require([request.get("in_len"), request.get("out_len")] == lengths)?;
        let out = request.get("out_addr");
        // SAFETY: the caller's promise. The lists get no more entries than `room`.
        unsafe {
            let registers: Vec<u32> = match (opcode, place::<u32>(request.get("in_addr")).read()) {
                (10, 2) => vec![0, 1],
                (10, 4) => (1..=18).collect(),
                (10, 5) => vec![19],
                (10, 8) => vec![2, 3, 4, 5, 6, 7, 41, 0, 20],
                (10, 9) => vec![40],
                (10, 10) => (21..=39).collect(),
                (11, 0) => vec![8],
                (11, 1) => vec![7],
                _ => return Err(Errno::EINVAL),
            };
            let ([numbers, values], room) = (place::<[u64; 2]>(out).read(), place::<u32>(out + 16));
            require((registers.len()..=most).contains(&(room.read() as usize)))?;
            room.write(registers.len() as u32);
            for (index, register) in registers.into_iter().enumerate() {
                let value = self.setup.registers.get(&(opcode, register)).copied().unwrap_or(0);
                place::<u32>(numbers).add(index).write(register);
                place::<u32>(values).add(index).write(value);
            }
        }
        Ok(())
    }
}
