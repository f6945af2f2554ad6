//! The options of `mesh collective`.

use clap::Args;

use super::{CollectiveOp, NcclVariables};
use crate::error::{Result, usage};
use crate::hardware::Opcode;
use crate::plan::model_config::{ModelConfig, models};
use crate::plan::options::{CaseGrid, CaseOptions, SharedOptions};
use crate::plan::values::{parse_name, sizes, small_sizes};
use crate::plan::{Case, Params, Scenario, check_run_count, scope};
use crate::units::{Parsed, Sweep, parse_list};

const USUAL_SIZE: u64 = 32 << 20;
const USUAL_MODEL: &str = "deepseek-r1";
const USUAL_TOKENS: u32 = 128;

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
    /// all-reduce, all-gather, reduce-scatter, broadcast, all-to-all, sendrecv, dispatch or combine; takes a list
    #[arg(value_parser = collectives)]
    op: Sweep<CollectiveOp>,
    /// Bytes in the whole buffer, as nccl-tests counts them; takes a list, or a doubling range as in 1M..8G [default: 32M]
    #[arg(short, long, value_parser = sizes, value_name = "BYTES")]
    size: Option<Sweep<u64>>,
    /// For dispatch and combine: a Hugging Face config.json, deepseek-r1 or qwen3-235b; takes a list [default: deepseek-r1]
    #[arg(long, value_parser = models, value_name = "NAME|FILE")]
    model: Option<Sweep<ModelConfig>>,
    /// For dispatch and combine: each GPU's tokens; takes a list [default: 128]
    #[arg(long, value_parser = small_sizes, value_name = "N")]
    tokens: Option<Sweep<u32>>,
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
        let has = |of_experts: bool| self.op.0.iter().any(|op| op.is_of_experts() == of_experts);
        if self.size.is_some() && !has(false) {
            return Err(usage!("dispatch and combine take their sizes from --model and --tokens; leave out --size"));
        } else if (self.model.is_some() || self.tokens.is_some() || self.shared.has("seed")) && !has(true) {
            return Err(usage!("--model, --tokens and --seed are for dispatch and combine; leave them out"));
        }
        let mut cases = Vec::new();
        for op in &self.op.0 {
            let grid = self.grid(scenario, *op)?;
            let set_size = |case: &mut Case, size| case.params.traffic.size_bytes = size;
            cases.extend(if op.is_of_experts() {
                self.with_models(grid, *op)?
            } else {
                grid.sweep(self.size.as_ref(), set_size)?.0
            });
            check_run_count(cases.iter().map(|case: &Case| u64::from(case.repeats)).sum())?;
        }
        Ok(cases)
    }
}

impl CollectiveOptions {
    fn grid(&self, scenario: Scenario, op: CollectiveOp) -> Result<CaseGrid> {
        let mut defaults = Params::default();
        (defaults.collective.collective, defaults.traffic.depth) = (Some(op), op.depth());
        (defaults.traffic.op, defaults.traffic.size_bytes) = (Opcode::WriteImm, USUAL_SIZE);
        defaults.path.qp_timeout = super::rules::USUAL_QP_TIMEOUT;
        let mut variables = NcclVariables::default();
        // The first three choose a path, whatever library takes it.
        for (name, key, least, most, store) in
            VARIABLES.into_iter().take(if op.is_of_experts() { 3 } else { usize::MAX })
        {
            if !self.shared.has(key)
                && let Some(value) = variables.number(name, least, most)?
            {
                store(&mut defaults, value);
            }
        }
        let mut grid = self.shared.grid(scenario, defaults)?;
        grid.0.iter_mut().for_each(|case| case.variables.clone_from(&variables.taken));
        Ok(grid)
    }

    fn with_models(&self, grid: CaseGrid, op: CollectiveOp) -> Result<Vec<Case>> {
        let Sweep(models) =
            self.model.clone().map_or_else(|| models(USUAL_MODEL), Ok).map_err(|reason| usage!("{reason}"))?;
        let shape_of = |model: &ModelConfig| {
            model
                .experts()
                .map(|shape| (model.name.clone(), shape))
                .map_err(|reason| usage!("--model {}: {reason}", model.name))
        };
        let shapes = Sweep(models.iter().map(shape_of).collect::<Result<_>>()?);
        let grid = grid.sweep(Some(&shapes), |Case { params, .. }, (name, shape)| {
            (params.kv.model, params.kv.tokens) = (Some(name), Some(USUAL_TOKENS));
            (params.traffic.op, params.traffic.size_bytes) = (Opcode::Write, op.token_bytes(shape.width));
            (params.collective.experts, params.collective.experts_per_token) =
                (Some(shape.experts as u32), Some(shape.experts_per_token as u32));
            params.load.seed.get_or_insert(1);
        })?;
        Ok(grid.sweep(self.tokens.as_ref(), |case, tokens| case.params.kv.tokens = Some(tokens))?.0)
    }
}
