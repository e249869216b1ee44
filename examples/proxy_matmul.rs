//! Two clients take turns on a shared operand at a matrix-multiply handler, and each finished tile
//! is reduced into rank 0 while the next is computed.
//!
//! Rank `r` holds `A_r` and `B_r`, and rank 0 ends with the sum of their products. The handler
//! loads each panel of `B_r` once, and multiplies both clients' halves of `A_r` by it.
//!
//! Run it with `udma run -n 2 target/debug/examples/proxy_matmul`. With `--device soft:async` the
//! reduces really do overlap the multiplications.

use std::thread;

use ndarray::{Array2, s};
use udma::proxy::{self, Address, Client, Handler, Outcome, Request, Server};
use udma::rma::{Config, Heap, Rma, Sym};
use udma::sqe::Operator;

const CLIENTS: usize = 2;
const PANELS: usize = 4;
/// The shape of a tile, and the length of the sums that make it.
const ROWS: usize = 16;
const COLUMNS: usize = 24;
const DEPTH: usize = 32;
const TILE: usize = ROWS * COLUMNS;

/// Takes a panel's number, and leaves that tile in the rank's `tiles`.
const MULTIPLY: Address = Address::new(0x0381, 0);

/// Small whole numbers, whose sums are exact in any order.
fn operands(rank: usize) -> (Array2<f32>, Array2<f32>) {
    let entry = |(row, column): (usize, usize)| ((row * 7 + column * 3 + rank) % 11) as f32 - 5.0;
    let a = Array2::from_shape_fn((CLIENTS * ROWS, DEPTH), entry);
    (a, Array2::from_shape_fn((DEPTH, PANELS * COLUMNS), entry))
}

fn tile(tiles: Sym<f32>, client: usize, panel: usize) -> udma::rma::Result<Sym<f32>> {
    tiles.part((client * PANELS + panel) * TILE, TILE)
}

struct Matmul<'a> {
    a: Array2<f32>,
    b: Array2<f32>,
    /// The shared operand: the one panel of `b` that is loaded.
    panel: Array2<f32>,
    turn: usize,
    is_broken: bool,
    heap: &'a Heap,
    tiles: Sym<f32>,
}

impl Handler for Matmul<'_> {
    fn handle(&mut self, request: &mut Request) -> proxy::Result<Outcome> {
        let (client, panel) = (request.client(), request.body::<usize>()?);
        if client != self.turn {
            return match self.is_broken {
                true => Err(proxy::Error::handler("the other client has quit")),
                false => Ok(Outcome::Rollback),
            };
        }
        if client == 0 {
            self.panel.assign(&self.b.slice(s![.., panel * COLUMNS..(panel + 1) * COLUMNS]));
        }
        let product = self.a.slice(s![client * ROWS..(client + 1) * ROWS, ..]).dot(&self.panel);
        let values: Vec<f32> = product.iter().copied().collect();
        self.heap.view(tile(self.tiles, client, panel)?)?.write(&values)?;
        self.turn = (client + 1) % CLIENTS;
        Ok(Outcome::Done)
    }

    fn quit(&mut self, _client: usize) -> proxy::Result<()> {
        self.is_broken = true;
        Ok(())
    }
}

/// The server keeps a client's order, so each reduce starts once its tile is there.
fn work(mut client: Client, tiles: Sym<f32>, sums: Sym<f32>) -> proxy::Result<()> {
    let me = client.number();
    for panel in 0..PANELS {
        client.post(MULTIPLY, &panel)?;
        client.rma(0).reduce(tile(sums, me, panel)?, tile(tiles, me, panel)?, Operator::Add, 0)?;
    }
    client.rma(0).quiet()
}

/// An element of the result, by the definition.
fn expected(all: &[(Array2<f32>, Array2<f32>)], index: usize) -> f32 {
    let (tile, within) = (index / TILE, index % TILE);
    let row = tile / PANELS * ROWS + within / COLUMNS;
    let column = tile % PANELS * COLUMNS + within % COLUMNS;
    all.iter().flat_map(|(a, b)| (0..DEPTH).map(move |k| a[[row, k]] * b[[k, column]])).sum()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut rma: Rma = Rma::from_env(&Config::default())?;
    let tiles = rma.alloc::<f32>(CLIENTS * PANELS * TILE)?;
    let sums = rma.alloc::<f32>(tiles.len())?;

    let ((a, b), panel) = (operands(rma.rank()), Array2::zeros((DEPTH, COLUMNS)));
    let matmul = Matmul { a, b, panel, turn: 0, is_broken: false, heap: rma.heap(), tiles };
    let mut server = Server::new();
    server.register_function(MULTIPLY, matmul)?;
    server.register_rma(0, rma.context()?)?;
    let workers = [(); CLIENTS].map(|()| {
        let client = server.client();
        thread::spawn(move || work(client, tiles, sums))
    });
    server.run()?;
    for worker in workers {
        worker.join().map_err(|_| "a client panicked")??;
    }

    rma.barrier()?;
    if rma.rank() == 0 {
        let all: Vec<_> = (0..rma.size()).map(operands).collect();
        if !rma.heap().view(sums)?.iter().eq((0..sums.len()).map(|index| expected(&all, index))) {
            return Err("the result differs from the serial one".into());
        }
        println!("{} tiles from {} ranks match the serial result", CLIENTS * PANELS, all.len());
    }
    Ok(rma.finish()?)
}
