//! Jobs, as real processes under our launcher, MPICH's, and mocks of others.

mod caller;
mod command;
mod ending;
mod environment;
mod launch;
mod mock;
mod mpiexec;
mod support;
