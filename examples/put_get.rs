//! Two processes, each of which writes to the other, counts itself in and reads its words back.
//!
//! Run it with `udma run -n 2 target/debug/examples/put_get`, or alone, when it talks to itself.

use std::time::Duration;

use udma::job::Job;
use udma::{Device, QueueAddress, QueueConfig, Rights, SegmentDescriptor, Work};

const COUNTER: usize = 0;
const TEXT: usize = 64;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::open_default()?;
    let mut pair = device.queue_pair(&QueueConfig::default())?;
    let segment = device.allocate(4096, Rights::All)?;

    // An address and a descriptor are plain bytes. Here the launcher carries them.
    let mut job = Job::from_env()?;
    let card = [pair.address().to_bytes(), segment.descriptor().to_bytes()].concat();
    let cards = job.all_gather(&card)?;
    let next = (job.rank() + 1) % job.size();
    let (address, descriptor) =
        cards[next * card.len()..][..card.len()].split_at(QueueAddress::LEN);
    let peer = device.connect(&QueueAddress::from_bytes(address)?)?;
    let remote = peer.import(&SegmentDescriptor::from_bytes(descriptor)?)?;

    // Blocking calls take any slice.
    let greeting = format!("hello from rank {}", job.rank());
    pair.put(greeting.as_bytes(), remote.at(TEXT))?;
    let visitors = pair.fetch_add(remote.at(COUNTER), 1_u64)?;

    // A posted request takes its buffer, and the completion gives it back.
    pair.post(Work::get(device.buffer(greeting.len())?, remote.at(TEXT)).id(7))?;
    let done = pair.wait(Duration::from_secs(5))?.ok()?;
    let text = String::from_utf8_lossy(done.buffer.as_deref().unwrap_or_default());
    println!("request {}: rank {next} holds {text:?}, after {visitors} earlier visitors", done.id);

    // Keep the segment until every rank is done with it.
    job.all_gather(&[0])?;
    Ok(())
}
