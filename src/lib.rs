//! RDMA microbenchmarks. The interface is the `rdmabench` command and its reports; see the README.

mod cli;
#[cfg(any(test, feature = "internals"))]
mod fuzzing;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;

/// Runs the command line of this process, and returns its exit status.
pub fn main() -> std::process::ExitCode {
    device::host::signals::survive_file_size_limit();
    cli::main()
}
