//! The product, tested through its command line. One program, so that all tests share one lab.

mod apis;
mod compare;
mod counting;
mod defaults;
mod faults;
mod hosts;
mod import;
mod iwarp;
mod load;
mod mesh;
mod modelcard;
mod options;
mod perftest;
mod reference;
mod released;
mod reports;
mod rxe;
mod server;
mod setup;
mod ssh;
mod suites;
mod support;
mod trial;
mod workloads;
