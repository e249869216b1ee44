//! The exported functions, generated from `interface.txt`.
#![allow(unused_unsafe, unused_variables, non_snake_case, reason = "one shape fits every family")]
#![allow(clippy::all, clippy::pedantic, clippy::undocumented_unsafe_blocks, reason = "generated")]

use std::ffi::{c_char, c_int, c_long};

use udma::rma::Amo;

use crate::atomic::{self, bits};
use crate::call::Call;
use crate::collective::{self, Root};
use crate::combine::{self, Combine};
use crate::constants::*;
use crate::lock::Lock;
use crate::meeting::Party;
use crate::runtime::{CtxHandle, Runtime, TeamConfig, TeamHandle};
use crate::transfer::{self, Spacing};
use crate::wait::Mode::{Test, Wait};
use crate::wait::Values::{Each, One};
use crate::wait::{self, Watch};
use crate::{context, ending, heap, setup, team};

include!(concat!(env!("OUT_DIR"), "/entries.rs"));
