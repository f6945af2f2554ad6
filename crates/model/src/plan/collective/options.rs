//! The options of `mesh collective`.

use clap::Args;

use super::{CollectiveOp, NcclVariables};
use crate::error::Result;
use crate::hardware::Opcode;
use crate::plan::options::{CaseOptions, SharedOptions};
use crate::plan::values::{parse_name, sizes};
use crate::plan::{Case, Params, Scenario, scope};
use crate::units::{Parsed, Sweep, parse_list};

/// nccl-tests' programs are `all_reduce_perf` and `alltoall_perf`, and NCCL's calls `ncclAllReduce`.
fn collectives(text: &str) -> Parsed<Sweep<CollectiveOp>> {
    let letters = |name: &str| name.trim().to_lowercase().trim_end_matches("_perf").replace(['-', '_'], "");
    parse_list(text, |name| match CollectiveOp::ALL.iter().find(|op| letters(&op.to_string()) == letters(name)) {
        Some(op) => Ok(*op),
        None => parse_name(name, "collective", CollectiveOp::ALL),
    })
}

#[derive(Args, Clone)]
pub struct CollectiveOptions {
    /// all-reduce, all-gather, reduce-scatter, broadcast, all-to-all or sendrecv; takes a list
    #[arg(value_parser = collectives)]
    op: Sweep<CollectiveOp>,
    /// Bytes in the whole buffer, as nccl-tests counts them; takes a list, or a doubling range as in 1M..8G
    #[arg(short, long, value_parser = sizes, value_name = "BYTES", default_value = "32M")]
    size: Sweep<u64>,
    #[command(flatten)]
    shared: SharedOptions<{ scope::COLLECTIVE }>,
}

type Store = fn(&mut Params, u8);

/// Each with the option that wins over it, and its least and its largest value.
const VARIABLES: [(&str, &str, u8, u8, Store); 6] = [
    ("NCCL_IB_TC", "traffic_class", 0, 255, |params, class| params.path.traffic_class = class),
    ("NCCL_IB_SL", "service_level", 0, 15, |params, level| params.path.service_level = level),
    ("NCCL_IB_TIMEOUT", "qp_timeout", 0, 31, |params, power| params.path.qp_timeout = power),
    ("NCCL_IB_QPS_PER_CONNECTION", "qps", 1, 128, |params, qps| params.traffic.qps = qps.into()),
    ("NCCL_IB_SPLIT_DATA_ON_QPS", "split_data", 0, 1, |params, on| params.collective.split_data = Some(on == 1)),
    ("NCCL_IB_ADAPTIVE_ROUTING", "adaptive_routing", 0, 1, |params, on| {
        params.collective.adaptive_routing = Some(on == 1)
    }),
];

impl CaseOptions for CollectiveOptions {
    fn cases(&self, scenario: Scenario) -> Result<Vec<Case>> {
        let mut defaults = Params::default();
        defaults.traffic.op = Opcode::WriteImm;
        defaults.path.qp_timeout = super::rules::USUAL_QP_TIMEOUT;
        let mut variables = NcclVariables::default();
        for (name, key, least, most, store) in VARIABLES {
            if !self.shared.has(key)
                && let Some(value) = variables.number(name, least, most)?
            {
                store(&mut defaults, value);
            }
        }
        let set_op = |case: &mut Case, op: CollectiveOp| {
            (case.params.collective.collective, case.params.traffic.depth) = (Some(op), op.depth());
            case.name = scenario.title(&case.params);
            case.variables.clone_from(&variables.taken);
        };
        let grid = self.shared.grid(scenario, defaults)?.sweep(Some(&self.op), set_op)?;
        Ok(grid.sweep(Some(&self.size), |case, size| case.params.traffic.size_bytes = size)?.0)
    }
}
