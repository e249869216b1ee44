//! A ring of ranks. In each epoch every rank streams a message to the next through one small
//! buffer, and then all meet at their outer flags.
//!
//! Run it with `udma run -n 4 target/debug/examples/sync_flags`.

use std::error::Error;

use udma::rma::{Config, Rma};
use udma::sync::{Epoch, Shape, Window};

const MESSAGE: usize = 10_000;
const BUFFER: usize = 4096;
const EPOCHS: usize = 5;

fn message(sender: usize, epoch: Epoch) -> Vec<u32> {
    (0..MESSAGE).map(|index| (index * (sender + 1)) as u32 ^ epoch.get()).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut rma: Rma = Rma::from_env(&Config::default())?;
    let (me, ranks) = (rma.rank(), rma.size());
    let (next, previous) = ((me + 1) % ranks, (me + ranks - 1) % ranks);
    let window = Window::new(&mut rma, Shape { blocks: 1, events: 0 })?;
    let buffer = rma.alloc::<u32>(BUFFER)?;
    // Each receiver hosts the flag of its buffer.
    let (outgoing, incoming) = (window.chunk(next, me)?, window.chunk(me, previous)?);

    let mut epoch = Epoch::FIRST;
    for _ in 0..EPOCHS {
        let mut received = Vec::new();
        for piece in message(me, epoch).chunks(BUFFER) {
            incoming.set_free(&mut rma, epoch)?;
            outgoing.wait_free(&mut rma, epoch)?;
            rma.put(buffer, piece, next)?;
            outgoing.set_len(&mut rma, epoch, piece.len())?;
            let len = incoming.wait_len(&mut rma, epoch)?;
            received.extend(rma.heap().view(buffer.part(0, len)?)?.iter());
        }
        if received != message(previous, epoch) {
            return Err(format!("rank {me}: a wrong message in epoch {epoch}").into());
        }
        window.outer().set(&mut rma, epoch.stamp(1), me)?;
        window.outer().wait_everywhere(&mut rma, epoch.stamp(1))?;
        epoch = epoch.next();
    }
    rma.finish()?;
    println!("rank {me}: {EPOCHS} messages from rank {previous} arrived whole");
    Ok(())
}
