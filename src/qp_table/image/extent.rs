//! The ranges of memory that an image names, which must be aligned and apart.

use std::fmt;

use crate::qp_table::{Route, TableError};

/// A range of the reader's memory, named by the field that points to it.
#[derive(Clone, Copy)]
pub(in crate::qp_table) struct Extent {
    field: &'static str,
    route: Option<Route>,
    pub(in crate::qp_table) addr: u64,
    pub(in crate::qp_table) len: usize,
    align: u64,
    /// Whether the same field of other entries may name the very same bytes.
    is_shared: bool,
}

impl Extent {
    /// A range that is aligned as the image's structs are.
    pub(in crate::qp_table) fn new(field: &'static str, addr: u64, len: usize) -> Self {
        Self { field, route: None, addr, len, align: 8, is_shared: false }
    }

    pub(super) fn aligned(self, align: u64) -> Self {
        Self { align, ..self }
    }

    pub(super) fn shared(self) -> Self {
        Self { is_shared: true, ..self }
    }

    pub(super) fn of(self, route: Route) -> Self {
        Self { route: Some(route), ..self }
    }

    /// Checks the alignment, and returns the address after the last byte.
    pub(in crate::qp_table) fn end(&self) -> Result<u64, TableError> {
        if !self.addr.is_multiple_of(self.align) {
            return Err(self.bad(format_args!("must start at a multiple of {}", self.align)));
        }
        self.addr.checked_add(self.len as u64).ok_or_else(|| self.bad("passes the last address"))
    }

    pub(in crate::qp_table) fn bad(&self, problem: impl fmt::Display) -> TableError {
        TableError::BadImage { problem: format!("{self} {problem}") }
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.field)?;
        self.route.map_or(Ok(()), |route| write!(f, " for {route}"))?;
        write!(f, " ({} bytes at {:#x})", self.len, self.addr)
    }
}

pub(super) fn check_apart(extents: impl Iterator<Item = Extent>) -> Result<(), TableError> {
    let mut extents: Vec<_> = extents.collect();
    extents.sort_by_key(|extent| extent.addr);
    for (index, extent) in extents.iter().enumerate() {
        let end = extent.end()?;
        if let Some(next) = extents.get(index + 1).filter(|next| next.addr < end)
            && !(extent.is_shared && (next.field, next.addr) == (extent.field, extent.addr))
        {
            return Err(extent.bad(format_args!("overlaps {next}")));
        }
    }
    Ok(())
}
