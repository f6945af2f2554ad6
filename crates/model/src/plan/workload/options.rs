//! The options of each workload.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::input;
use clap::Args;
use clap::builder::BoolishValueParser;

use super::{DirtyModel, FailoverMethod, FileCopy, Migration, RegistrationMode, Rendezvous, Replication, Workload};
use crate::error::{Result, usage};
use crate::hardware::Opcode;
use crate::plan::options::{CaseGrid, CaseOptions, SharedOptions};
use crate::plan::params::scope;
use crate::plan::values::{count, counts, parse_name, sizes};
use crate::plan::{Case, Params, Scenario, Switch, TrafficParams};
use crate::units::{Parsed, Sweep, parse_duration, parse_list, parse_percent, parse_size};

const TIMED: u8 = scope::WORKLOAD | scope::TIMED_WORKLOAD;

/// What every workload takes.
#[derive(Args, Clone)]
#[command(next_help_heading = "Run")]
struct WorkloadOptions<const SCOPE: u8> {
    /// Check the data [default: true]
    #[arg(long, value_parser = BoolishValueParser::new(), value_name = "BOOL", hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    verify: Option<bool>,
    #[command(flatten)]
    shared: SharedOptions<SCOPE>,
}

impl<const SCOPE: u8> WorkloadOptions<SCOPE> {
    fn grid(&self, workload: Workload, traffic: TrafficParams) -> Result<CaseGrid> {
        let scenario = workload.scenario();
        let mut params = Params { traffic, workload: Some(workload), ..Params::default() };
        params.run.verify = self.verify.unwrap_or(true);
        params.path.rdma_cm = Switch::open(matches!(scenario, Scenario::Getput | Scenario::Copy));
        self.shared.grid(scenario, params)
    }
}

fn set_size(case: &mut Case, size: u64) {
    case.params.traffic.size_bytes = size;
    case.size_is_default = false;
}

fn set_op(case: &mut Case, op: Opcode) {
    case.params.traffic.op = op;
    case.name = case.scenario.title(&case.params);
}

#[derive(Args, Clone)]
pub struct MigrateOptions {
    /// The machine's memory
    #[arg(long, value_parser = parse_size, value_name = "BYTES", default_value = "64M")]
    memory: u64,
    /// The registered regions that it lies in
    #[arg(long, value_parser = count, value_name = "N", default_value = "4")]
    regions: u32,
    /// Rounds of pre-copy between the full pass and the final round
    #[arg(long, value_name = "N", default_value = "3")]
    rounds: u32,
    /// 4K or 2M
    #[arg(long, value_parser = parse_size, value_name = "BYTES", default_value = "4K")]
    page_size: u64,
    /// The share of all pages that is dirtied during each round [default: 5%]
    #[arg(long, value_parser = parse_percent, value_name = "SHARE", conflicts_with = "dirty_rate")]
    dirty_share: Option<f64>,
    /// Or the bytes of pages dirtied each second
    #[arg(long, value_parser = |text: &str| parse_size(text.trim_end_matches("/s")), value_name = "BYTES")]
    dirty_rate: Option<u64>,
    /// It has converged if the final round takes no longer
    #[arg(long, value_parser = parse_duration, value_name = "TIME", default_value = "300ms")]
    max_downtime: Duration,
    /// Seeds the memory and the choice of pages; each repeat takes the next
    #[arg(long, value_name = "N", default_value = "1")]
    seed: u32,
    /// The largest write; takes a list [default: the ports' largest message]
    #[arg(short, long, value_parser = sizes, value_name = "BYTES")]
    size: Option<Sweep<u64>>,
    /// Writes outstanding
    #[arg(short = 't', long, value_parser = count, value_name = "N", default_value = "128")]
    depth: u32,
    /// Ask for a completion on every Nth write [default: a quarter of the depth]
    #[arg(short = 'Q', long, value_parser = count, value_name = "N")]
    signal_every: Option<u32>,
    /// Writes for each doorbell [default: a quarter of the depth]
    #[arg(short = 'l', long, value_parser = count, value_name = "N")]
    post_list: Option<u32>,
    #[command(flatten)]
    shared: WorkloadOptions<{ scope::WORKLOAD }>,
}

impl CaseOptions for MigrateOptions {
    fn cases(&self, _: Scenario) -> Result<Vec<Case>> {
        let migration = Migration {
            memory_bytes: self.memory,
            regions: self.regions,
            rounds: self.rounds,
            page_bytes: self.page_size,
            dirty: self.dirty_rate.map_or(DirtyModel::Share(self.dirty_share.unwrap_or(0.05)), DirtyModel::BytesPerSec),
            max_downtime_ns: self.max_downtime.as_nanos() as u64,
        };
        let quarter = self.depth.div_ceil(4);
        let traffic = TrafficParams {
            size_bytes: 1 << 31,
            depth: self.depth,
            signal_every: self.signal_every.or(Some(quarter)),
            post_list: self.post_list.unwrap_or(quarter),
            ..TrafficParams::default()
        };
        let mut grid = self.shared.grid(Workload::Migrate(migration), traffic)?;
        for case in &mut grid.0 {
            case.size_is_default = true;
            case.params.load.seed = Some(self.seed.into());
        }
        Ok(grid.sweep(self.size.as_ref(), set_size)?.0)
    }
}

fn modes(text: &str) -> Parsed<Sweep<Opcode>> {
    parse_list(text, |mode| {
        Ok(if parse_name(mode, "mode", &["get", "put"])? == "get" { Opcode::Read } else { Opcode::Write })
    })
}

#[derive(Args, Clone)]
pub struct GetputOptions {
    /// get reads the server's buffers, and put writes them; takes a list
    #[arg(long, value_parser = modes, default_value = "get")]
    mode: Sweep<Opcode>,
    /// Bytes in each buffer; takes a list
    #[arg(short, long, value_parser = sizes, value_name = "BYTES", default_value = "1K,16K,256K,1M")]
    size: Sweep<u64>,
    /// Buffers in each transfer; takes a list
    #[arg(long, value_parser = counts, value_name = "N", default_value = "1")]
    batch: Sweep<u32>,
    /// Register the buffers once, or for each transfer
    #[arg(long, ignore_case = true, default_value = "once")]
    register: RegistrationMode,
    #[command(flatten)]
    shared: WorkloadOptions<TIMED>,
}

impl CaseOptions for GetputOptions {
    fn cases(&self, _: Scenario) -> Result<Vec<Case>> {
        let workload = |batch| Workload::Getput(Rendezvous { batch, register: self.register });
        let set_batch = |case: &mut Case, batch| {
            case.params.workload = Some(workload(batch));
            case.params.traffic.depth = batch;
            case.params.traffic.post_list = batch;
        };
        let grid = self.shared.grid(workload(1), TrafficParams::default())?.sweep(Some(&self.mode), set_op)?;
        Ok(grid.sweep(Some(&self.batch), set_batch)?.sweep(Some(&self.size), set_size)?.0)
    }
}

#[derive(Args, Clone)]
pub struct CopyOptions {
    /// Copy this file into the server's --dir
    #[arg(long, value_name = "PATH", conflicts_with = "bytes")]
    file: Option<PathBuf>,
    /// The name to store it under [default: its own]
    #[arg(long, value_name = "NAME", requires = "file")]
    file_name: Option<String>,
    /// The server's --dir, where this command starts the server itself
    #[arg(long, value_name = "FOLDER", requires = "file")]
    dir: Option<PathBuf>,
    /// Move this much, and touch no disk [default: 256M]
    #[arg(long, value_parser = parse_size, value_name = "BYTES")]
    bytes: Option<u64>,
    /// Bytes in each read; takes a list
    #[arg(long, value_parser = sizes, value_name = "BYTES", default_value = "64K")]
    chunk: Sweep<u64>,
    /// Chunks on offer at once; takes a list
    #[arg(long, value_parser = counts, value_name = "N", default_value = "64")]
    slots: Sweep<u32>,
    #[command(flatten)]
    shared: WorkloadOptions<{ scope::WORKLOAD }>,
}

/// A file under `/proc` or `/sys` is made as it is read, and its size says nothing.
fn check_length(path: &Path, len: u64) -> Result<()> {
    let file = input::open(path).map_err(|error| usage!("cannot read {}: {error}", path.display()))?;
    let has_byte_at = |offset| file.read_at(&mut [0], offset).is_ok_and(|read| read == 1);
    if has_byte_at(len) || len > 0 && !has_byte_at(len - 1) {
        return Err(usage!(
            "{} does not hold the {len} bytes that it claims to; save it with cat, and copy that",
            path.display()
        ));
    }
    Ok(())
}

impl CaseOptions for CopyOptions {
    fn cases(&self, _: Scenario) -> Result<Vec<Case>> {
        let mut copy = FileCopy { total_bytes: self.bytes.unwrap_or(256 << 20), name: None };
        if let Some(path) = &self.file {
            let metadata = path.metadata().map_err(|error| usage!("cannot read {}: {error}", path.display()))?;
            if !metadata.is_file() {
                return Err(usage!("{} is not a regular file; give --file one", path.display()));
            }
            check_length(path, metadata.len())?;
            let own_name = || path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            copy =
                FileCopy { total_bytes: metadata.len(), name: Some(self.file_name.clone().unwrap_or_else(own_name)) };
        }
        let mut grid =
            self.shared.grid(Workload::Copy(copy), TrafficParams { op: Opcode::Read, ..Default::default() })?;
        grid.0.iter_mut().for_each(|case| (case.source, case.store) = (self.file.clone(), self.dir.clone()));
        Ok(grid
            .sweep(Some(&self.slots), |case, slots| case.params.traffic.depth = slots)?
            .sweep(Some(&self.chunk), set_size)?
            .0)
    }
}

#[derive(Args, Clone)]
pub struct QuorumOptions {
    /// write or read; takes a list
    #[arg(long, value_parser = |text: &str| parse_list(text, |op| parse_name(op, "verb", &[Opcode::Write, Opcode::Read])), default_value = "write")]
    op: Sweep<Opcode>,
    /// Replicas, shared evenly among the hosts [default: one on each host, or 3]
    #[arg(long, value_parser = count, value_name = "N")]
    pub replicas: Option<u32>,
    /// The completions that end a round [default: a majority]
    #[arg(long, value_parser = count, value_name = "K")]
    quorum: Option<u32>,
    /// Bytes in each round; takes a list
    #[arg(short, long, value_parser = sizes, value_name = "BYTES", default_value = "64")]
    size: Sweep<u64>,
    /// Rounds that a replica may lag before the leader waits for it
    #[arg(short = 't', long, value_parser = count, value_name = "N", default_value = "128")]
    depth: u32,
    #[command(flatten)]
    shared: WorkloadOptions<TIMED>,
}

impl CaseOptions for QuorumOptions {
    fn cases(&self, _: Scenario) -> Result<Vec<Case>> {
        let replicas = self.replicas.unwrap_or(3);
        let workload = Workload::Quorum(Replication { replicas, quorum: self.quorum.unwrap_or(replicas / 2 + 1) });
        let grid = self.shared.grid(workload, TrafficParams { depth: self.depth, ..Default::default() })?;
        Ok(grid.sweep(Some(&self.op), set_op)?.sweep(Some(&self.size), set_size)?.0)
    }
}

fn methods(text: &str) -> Parsed<Sweep<FailoverMethod>> {
    parse_list(text, |name| {
        parse_name(name, "method", &[FailoverMethod::QpFlags, FailoverMethod::Rereg, FailoverMethod::Reregister])
    })
}

#[derive(Args, Clone)]
pub struct FailoverOptions {
    /// How the permission moves: qp-flags, rereg or reregister; takes a list [default: qp-flags, where the driver can]
    #[arg(long, value_parser = methods)]
    method: Option<Sweep<FailoverMethod>>,
    /// Bytes of the log that the leaders write; takes a list
    #[arg(short, long, value_parser = sizes, value_name = "BYTES", default_value = "4K")]
    size: Sweep<u64>,
    #[command(flatten)]
    shared: WorkloadOptions<TIMED>,
}

impl CaseOptions for FailoverOptions {
    fn cases(&self, _: Scenario) -> Result<Vec<Case>> {
        let grid = self.shared.grid(Workload::Failover(FailoverMethod::QpFlags), TrafficParams::default())?;
        let mut grid =
            grid.sweep(self.method.as_ref(), |case, method| case.params.workload = Some(Workload::Failover(method)))?;
        grid.0.iter_mut().for_each(|case| case.method_is_default = self.method.is_none());
        Ok(grid.sweep(Some(&self.size), set_size)?.0)
    }
}
