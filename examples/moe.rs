//! Mixture-of-experts dispatch and combine, with skewed routing, checked against a serial result.
//!
//! Each rank hosts one expert and owns some tokens. It sends each token to two experts, and sums
//! their weighted answers. Run it with `udma run -n 4 target/debug/examples/moe`.

use std::error::Error;

use udma::rma::{Compare, Config, Rma, Signal, Sym};

const TOKENS: usize = 96;
const HIDDEN: usize = 256;
/// The experts that each token visits.
const TOP: usize = 2;
const LAYERS: u64 = 3;

type Row = [f32; HIDDEN];

/// Half of all first choices go to expert 0.
fn route(owner: usize, token: usize, layer: u64, experts: usize) -> [usize; TOP] {
    let mix = (owner * TOKENS + token + layer as usize).wrapping_mul(0x9e37_79b9) >> 8;
    let first = if mix.is_multiple_of(2) { 0 } else { mix / 2 % experts };
    [first, (first + 1 + mix / 64 % experts) % experts]
}

fn expert(number: usize, row: &Row) -> Row {
    row.map(|value| (value * (number + 2) as f32).sin())
}

fn combine(answers: &[Row; TOP]) -> Row {
    std::array::from_fn(|column| 0.75 * answers[0][column] + 0.25 * answers[1][column])
}

/// The symmetric memory of one layer's exchange.
struct Exchange {
    /// For each sender, room for all its tokens, and where each one's answer is to go.
    rows: Sym<Row>,
    slots: Sym<usize>,
    /// For each sender, the layer in the high half and its number of rows in the low half.
    counts: Sym<u64>,
    /// For each of this rank's tokens, its experts' answers.
    answers: Sym<Row>,
    /// The experts that have answered, over all layers.
    answered: Sym<u64>,
}

impl Exchange {
    fn new(rma: &mut Rma) -> udma::rma::Result<Self> {
        let ranks = rma.size();
        Ok(Self {
            rows: rma.alloc(ranks * TOKENS * TOP)?,
            slots: rma.alloc(ranks * TOKENS * TOP)?,
            counts: rma.alloc(ranks)?,
            answers: rma.alloc(TOKENS * TOP)?,
            answered: rma.alloc(1)?,
        })
    }

    fn layer(&self, rma: &mut Rma, tokens: &[Row], layer: u64) -> udma::rma::Result<Vec<Row>> {
        let (me, ranks) = (rma.rank(), rma.size());

        // Dispatch. The fence keeps each count behind the slots; the signal, behind the rows.
        for pe in 0..ranks {
            let chosen = |slot: &usize| route(me, slot / TOP, layer, ranks)[slot % TOP] == pe;
            let slots: Vec<usize> = (0..TOKENS * TOP).filter(chosen).collect();
            let rows: Vec<Row> = slots.iter().map(|slot| tokens[slot / TOP]).collect();
            rma.put(self.slots.slice(me * TOKENS * TOP..)?, &slots, pe)?;
            rma.fence()?;
            let count = Signal::set(self.counts.at(me)?, layer << 32 | rows.len() as u64);
            rma.put_signal(self.rows.slice(me * TOKENS * TOP..)?, &rows, count, pe)?;
        }

        // Run this rank's expert on the rows where they landed, and return each to its slot.
        for pe in 0..ranks {
            let count =
                rma.wait_until(self.counts.at(pe)?, Compare::Ge, layer << 32)? as u32 as usize;
            let rows = rma.heap().view(self.rows.part(pe * TOKENS * TOP, count)?)?;
            let answers: Vec<Row> = rows.iter().map(|row| expert(me, &row)).collect();
            let slots = rma.heap().view(self.slots.part(pe * TOKENS * TOP, count)?)?.to_vec();
            rma.put_indexed(self.answers, &answers, &slots, pe)?;
            rma.fence()?;
            rma.put_signal(self.answers, &[], Signal::add(self.answered, 1), pe)?;
        }

        // Combine. An expert answers only after reading our rows, so the next layer may reuse them.
        rma.wait_until(self.answered, Compare::Ge, layer * ranks as u64)?;
        Ok(rma
            .heap()
            .view(self.answers.cast::<[Row; TOP]>()?)?
            .iter()
            .map(|answers| combine(&answers))
            .collect())
    }
}

/// One rank's part.
pub fn main() -> Result<(), Box<dyn Error>> {
    let mut rma: Rma = Rma::from_env(&Config::default())?;
    let (me, ranks) = (rma.rank(), rma.size());
    let exchange = Exchange::new(&mut rma)?;

    let embed = |token| {
        std::array::from_fn(|column| ((me * TOKENS + token) * HIDDEN + column) as f32 / 1e3)
    };
    let mut tokens: Vec<Row> = (0..TOKENS).map(embed).collect();
    let mut serial = tokens.clone();
    for layer in 1..=LAYERS {
        tokens = exchange.layer(&mut rma, &tokens, layer)?;
        for (token, row) in serial.iter_mut().enumerate() {
            *row = combine(&route(me, token, layer, ranks).map(|number| expert(number, row)));
        }
    }
    rma.finish()?;
    if tokens != serial {
        return Err(format!("rank {me}: the result differs from the serial one").into());
    }
    println!(
        "rank {me}: {TOKENS} tokens through {LAYERS} layers of {ranks} experts match the serial result"
    );
    Ok(())
}
