//! The settings that only an application workload has, and the rules for them.

pub mod options;
pub mod setup;

use std::fmt;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::setup::SetupStep;
use super::{Params, Scenario};
use crate::error::{Result, require};
use crate::hardware::Opcode;
use crate::units::{format_bytes, format_nanos, format_size, printable};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    Migrate(Migration),
    Getput(Rendezvous),
    Copy(FileCopy),
    Quorum(Replication),
    Failover(FailoverMethod),
    Setup(SetupStep),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Migration {
    pub memory_bytes: u64,
    pub regions: u32,
    /// Between the full pass and the final round.
    pub rounds: u32,
    pub page_bytes: u64,
    pub dirty: DirtyModel,
    pub max_downtime_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Dirtying")]
pub enum DirtyModel {
    /// Of all pages, during each round.
    Share(f64),
    BytesPerSec(u64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rendezvous {
    pub batch: u32,
    pub register: RegistrationMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Registering")]
pub enum RegistrationMode {
    Once,
    Each,
}

/// The chunk is the case's size, and the slots are its depth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileCopy {
    pub total_bytes: u64,
    /// The name to store it under. Null where no disk is touched.
    pub name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Replication {
    pub replicas: u32,
    pub quorum: u32,
}

/// How a replica moves the permission to write.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "Method")]
pub enum FailoverMethod {
    QpFlags,
    Rereg,
    Reregister,
}

impl fmt::Display for FailoverMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Migrate(Migration { memory_bytes, regions, rounds, page_bytes, dirty, max_downtime_ns }) => {
                let dirty = match dirty {
                    DirtyModel::Share(share) => format!("{}%", (share * 1e6).round() / 1e4),
                    DirtyModel::BytesPerSec(bytes) => format!("{}/s", format_bytes(*bytes)),
                };
                let memory = format_size(*memory_bytes);
                let page = format_size(*page_bytes);
                let downtime = format_nanos(*max_downtime_ns as f64);
                write!(
                    f,
                    "{memory} in {regions} regions, {rounds} rounds, dirtying {dirty} in {page} pages, allowing {downtime}"
                )
            }
            Self::Getput(Rendezvous { batch, register: RegistrationMode::Once }) => {
                write!(f, "batch {batch}, registered once")
            }
            Self::Getput(Rendezvous { batch, .. }) => write!(f, "batch {batch}, registered each time"),
            Self::Copy(FileCopy { total_bytes, name }) => {
                write!(f, "{} to {}", format_bytes(*total_bytes), printable(name.as_deref().unwrap_or("no disk")))
            }
            Self::Quorum(Replication { replicas, quorum }) => write!(f, "{quorum} of {replicas}"),
            Self::Failover(method) => method.fmt(f),
            // The case has it in its name.
            Self::Setup(_) => Ok(()),
        }
    }
}

impl Workload {
    pub fn scenario(&self) -> Scenario {
        match self {
            Self::Migrate(_) => Scenario::Migrate,
            Self::Getput(_) => Scenario::Getput,
            Self::Copy(_) => Scenario::Copy,
            Self::Quorum(_) => Scenario::Quorum,
            Self::Failover(_) => Scenario::Failover,
            Self::Setup(_) => Scenario::Setup,
        }
    }

    /// Whether the server posts sends of its own.
    pub fn server_posts(&self) -> bool {
        matches!(self, Self::Getput(_) | Self::Copy(_))
    }

    pub(super) fn check(&self, params: &Params) -> Result<()> {
        let is_setup = matches!(self, Self::Setup(_));
        let is_plain = params.traffic.transport == crate::hardware::Transport::Rc
            && (params.traffic.qps, params.queues.sges) == (1, 1)
            && (params.traffic.threads == 1 || is_setup);
        let is_one_way = !params.run.bidirectional
            && !params.run.reversed
            && matches!(params.traffic.op, Opcode::Read | Opcode::Write);
        require!(is_plain && is_one_way, "a workload reads or writes, with one thread, on rc");
        require!(params.traffic.size_bytes > 0 || is_setup, "a workload's messages cannot be empty");
        match self {
            Self::Migrate(Migration { memory_bytes, regions, rounds, page_bytes, dirty, .. }) => {
                require!([4 << 10, 2 << 20].contains(page_bytes), "--page-size must be 4K or 2M");
                require!(
                    (1..=4096).contains(regions) && *rounds <= 1000,
                    "a migration has at most 4096 regions and 1000 rounds"
                );
                require!(
                    *memory_bytes <= 1 << 46 && memory_bytes % page_bytes == 0,
                    "--memory must be whole pages, and at most 64T"
                );
                require!(
                    memory_bytes / page_bytes >= (*regions).into(),
                    "--memory must hold a page for each of the {regions} regions"
                );
                require!(
                    params.traffic.size_bytes.is_multiple_of(*page_bytes),
                    "--size must be a whole number of pages"
                );
                require!(
                    !matches!(dirty, DirtyModel::Share(share) if !(0.0..=1.0).contains(share)),
                    "--dirty-share must be 100% or less"
                );
            }
            Self::Getput(Rendezvous { batch, .. }) => {
                require!((1..=256).contains(batch) && params.traffic.depth == *batch, "--batch must be from 1 to 256")
            }
            Self::Copy(FileCopy { total_bytes, name }) => {
                require!(*total_bytes <= 1 << 60 && params.traffic.depth <= 4096, "a copy takes at most 4096 --slots");
                require!(
                    name.is_none() || params.run.verify,
                    "a file is stored only once its checksum matches; leave out --verify=false"
                );
                name.as_deref().map_or(Ok(()), check_file_name)?;
            }
            Self::Quorum(Replication { replicas, quorum }) => {
                require!((1..=64).contains(replicas), "there can be from 1 to 64 replicas");
                require!((1..=*replicas).contains(quorum), "--quorum {quorum} cannot be had from {replicas} replicas");
            }
            Self::Failover(_) => {}
            Self::Setup(step) => step.check(params)?,
        }
        Ok(())
    }
}

/// One plain name, which cannot lead out of a folder.
fn check_file_name(name: &str) -> Result<()> {
    let is_plain =
        !["", ".", ".."].contains(&name) && name.len() <= 255 && !name.contains(|c: char| c == '/' || c.is_control());
    require!(is_plain, "{name:?} is not a plain file name; give one without a folder, with --file-name");
    Ok(())
}
