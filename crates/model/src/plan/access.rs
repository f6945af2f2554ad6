//! Messages that take their memory in a random order, or from many registrations.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::parse_name;
use super::{Case, Params};
use crate::error::{Result, require};
use crate::hardware::Opcode;
use crate::units::{Parsed, Sweep, format_size, parse_list};

const MOST_REGIONS: u32 = 1 << 16;
/// A working set with more messages than this has gaps between them.
pub const MOST_BLOCKS: u64 = 1 << 22;
const USUAL_WORKING_SET: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Sequential,
    Random,
}

pub(super) fn accesses(text: &str) -> Parsed<Sweep<Access>> {
    let of_name = |name| if name == "random" { Access::Random } else { Access::Sequential };
    parse_list(text, |name| parse_name(name, "kind of access", &["sequential", "random"]).map(of_name))
}

impl Params {
    pub fn regions(&self) -> u32 {
        self.memory.regions.unwrap_or(1)
    }

    pub fn is_random(&self) -> bool {
        self.memory.access == Some(Access::Random)
    }

    /// Whether its messages take their places from a table.
    pub fn scatters(&self) -> bool {
        self.is_random() || self.regions() > 1
    }

    /// The memory in which each region, and each queue pair, has this many messages.
    fn room_for(&self, messages: u64) -> u64 {
        messages.max(1).next_multiple_of(self.traffic.qps.max(1).into()).saturating_mul(self.slot_bytes())
    }

    /// The messages that take each queue pair once through its memory.
    pub fn lap(&self) -> u64 {
        (self.memory.working_set_bytes.unwrap_or(0) / self.room_for(1)).min(MOST_BLOCKS)
    }

    /// Given where the case says how memory is used. All the cases of such a sweep then have the same, as far as they can.
    pub fn ample_working_set(&self) -> Option<u64> {
        if let Some(descriptors) = self.descriptors_at_once() {
            return Some(self.room_for(descriptors));
        }
        let is_asked_for = self.memory.access.is_some() || self.memory.regions.is_some();
        is_asked_for.then(|| self.room_for(self.regions().max(16).into()).max(USUAL_WORKING_SET))
    }
}

pub(super) fn check(case: &Case) -> Result<()> {
    let params = &case.params;
    require!((1..=MOST_REGIONS).contains(&params.regions()), "--regions must be from 1 to {MOST_REGIONS}");
    if !params.scatters() {
        return Ok(());
    }
    let options = "--access random and --regions";
    require!(params.load.mix.is_empty(), "{options} are for one kind of message; run the mix's parts alone");
    require!(params.workload.is_none() && !params.is_collective(), "{options} are for plain verbs");
    require!(!params.any_op(Opcode::is_send), "{options} choose the peer's memory, which a send cannot; use write-imm");
    require!(params.traffic.transport.is_reliable(), "{options} need a reliable transport; leave out -c");
    require!(
        !params.tuning.region_per_qp,
        "{options} share all memory among the queue pairs; leave out --region-per-qp"
    );
    let least = params.room_for(params.regions().into());
    require!(
        params.memory.working_set_bytes.is_none_or(|bytes| bytes >= least),
        "--working-set must hold one message for each region and each queue pair, which takes {}",
        format_size(least)
    );
    Ok(())
}
