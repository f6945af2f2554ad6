//! RDMA microbenchmarks. The interface is the `rdmabench` command and its reports; see the README.
//!
//! A module uses only those declared above it.

mod error;

mod units;

mod host;

mod memory;

mod stats;

mod device;

mod plan;

mod engine;

mod report;

mod analysis;

mod render;

mod control;

mod scenario;

mod runner;

mod perftest;

mod cli;

#[cfg(any(test, feature = "internals"))]
mod fuzzing;

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;

#[cfg(test)]
mod testing;

/// Runs the command line of this process, and returns its exit status.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
