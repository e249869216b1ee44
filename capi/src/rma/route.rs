//! Routes, packed so that they pass in a register and a bare PE is one.

use std::mem::MaybeUninit;

use udma::qp_table::{DefaultRouting, Route, Routing, TableError};

use super::{on, udma_rma};
use crate::boundary::{answer, output};
use crate::error::{Result, udma_result};

/// A way to a PE. A PE's number is its plain route; udma_route_make() gives the others.
pub type udma_route = u64;

/// In place of a relay: the direct link.
pub const UDMA_NO_RELAY: u32 = u32::MAX;

/// A call on the context `rma`, compiled as Rust would: once for a bare PE, which is spared the checks
/// of relay and queue pair, and once for any `route`. With a `len`, there is a copy for a word too.
macro_rules! by_route {
    ($arguments:tt, $rma:ident, $route:ident, $($len:ident,)? |$context:ident| $body:expr) => {{
        if u32::try_from($route).is_err() {
            $crate::boundary::rare();
            return apart!($arguments, {
                let $route = $crate::rma::route::unpack($route);
                on($rma, |$context| $body)
            });
        }
        let $route = $route as usize;
        by_route!(@word $arguments, $($len,)? on($rma, #[inline(always)] |$context| $body))
    }};
    (@word $arguments:tt, $len:ident, $call:expr) => {
        if $len == size_of::<u64>() { $call } else { apart!($arguments, $call) }
    };
    (@word $arguments:tt, $call:expr) => {
        $call
    };
}
pub(super) use by_route;

#[inline(never)]
pub(super) fn out_of_line<T>(body: impl FnOnce() -> T) -> T {
    body()
}

/// The PE is in bits 0 to 31, the relay plus one in bits 32 to 47, and the queue pair above them.
#[inline(always)]
pub(crate) fn unpack(route: udma_route) -> Route {
    let relay = usize::from((route >> 32) as u16).checked_sub(1);
    Route { pe: route as u32 as usize, relay, qp: (route >> 48) as usize }
}

fn pack(Route { pe, relay, qp }: Route) -> Result<udma_route> {
    let field = |what, value: usize| match usize::from(u16::MAX) {
        count if value < count => Ok(value as u64),
        count => Err(TableError::OutOfRange { what, value, count }),
    };
    let relay = relay.map(|relay| field("relay", relay)).transpose()?.map_or(0, |relay| relay + 1);
    Ok(field("PE", pe)? | relay << 32 | field("queue pair", qp)? << 48)
}

/// The route to `pe` over the links of the rank `relay`, or UDMA_NO_RELAY, on queue pair `qp`. It
/// is checked against the job when it is used. A relay needs UDMA_TABLE_RELAY.
#[unsafe(no_mangle)]
pub extern "C" fn udma_route_make(
    pe: usize,
    relay: usize,
    qp: usize,
    out: Option<&mut MaybeUninit<udma_route>>,
) -> udma_result {
    answer(out, || {
        pack(Route { pe, relay: (relay != UDMA_NO_RELAY as usize).then_some(relay), qp })
    })
}

/// Gives the number of routes to `pe`, and writes the first `limit` of them, the plain one first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_routes(
    rma: Option<&udma_rma>,
    pe: usize,
    routes: *mut MaybeUninit<udma_route>,
    limit: usize,
    out: Option<&mut MaybeUninit<usize>>,
) -> udma_result {
    answer(out, || {
        given!(rma);
        Route::to(pe).entry(DefaultRouting::KIND, rma.rank(), rma.size(), 1)?;
        let all = rma.routes(pe);
        // SAFETY: the header's contract.
        for (place, &route) in unsafe { output("routes", routes, limit) }?.iter_mut().zip(&all) {
            place.write(pack(route)?);
        }
        Ok(all.len())
    })
}

/// Makes all of a context's queue pairs now, instead of on first use.
#[unsafe(no_mangle)]
pub extern "C" fn udma_connect_all(rma: Option<&mut udma_rma>) -> udma_result {
    on(rma, |context| Ok(context.connect_all()?))
}

/// For tests: cuts or mends the link between two ranks of a software device.
#[unsafe(no_mangle)]
pub extern "C" fn udma_set_link(
    rma: Option<&mut udma_rma>,
    a: usize,
    b: usize,
    up: bool,
) -> udma_result {
    on(rma, |context| Ok(context.set_link(a, b, up)?))
}
