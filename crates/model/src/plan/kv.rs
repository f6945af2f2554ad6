//! `kv`: an inference server's paged KV cache, as requests of scattered reads or writes.

use clap::Args;

use super::model_config::{ModelConfig, models};
use super::options::{CaseOptions, SharedOptions};
use super::values::{count, counts, parse_name, small_sizes};
use super::{Access, Case, Params, Scenario, scope};
use crate::error::{Result, require, usage};
use crate::hardware::Opcode;
use crate::notes;
use crate::units::{Parsed, Sweep, parse_list};

const USUAL_MODEL: &str = "llama-3.1-70b";
const USUAL_TOKENS: u32 = 8192;
const USUAL_PAGE_TOKENS: u32 = 16;
const USUAL_DEPTH: u32 = 256;
/// In a thread's requests together. Each takes 32 bytes beside its page.
pub const MOST_DESCRIPTORS: u64 = 1 << 24;
const MOST_REQUESTS: u32 = 4096;

#[derive(Args, Clone)]
#[command(next_help_heading = "KV cache")]
pub struct KvOptions {
    /// A Hugging Face config.json, or llama-3.1-8b, llama-3.1-70b, qwen3-235b or deepseek-r1; takes a list
    /// [default: llama-3.1-70b]
    #[arg(long, value_parser = models, value_name = "NAME|FILE")]
    model: Option<Sweep<ModelConfig>>,
    /// Tokens in a request, where 32k is 32,768; takes a list [default: 8192]
    #[arg(long, value_parser = small_sizes, value_name = "N")]
    tokens: Option<Sweep<u32>>,
    /// Tokens in a page; takes a list [default: 16]
    #[arg(long, value_parser = small_sizes, value_name = "N")]
    page_tokens: Option<Sweep<u32>>,
    /// GPUs in tensor parallelism, of which each rail moves one's share; takes a list [default: 1]
    #[arg(long, value_parser = counts, value_name = "N")]
    tp: Option<Sweep<u32>>,
    /// Bytes in an element of the cache [default: 2]
    #[arg(long, value_parser = count, value_name = "N")]
    element_bytes: Option<u32>,
    /// Requests at once on each thread; takes a list [default: 1]
    #[arg(long, value_parser = counts, value_name = "N")]
    requests: Option<Sweep<u32>>,
    /// pull (reads) or push (writes); takes a list [default: both]
    #[arg(long, value_parser = modes, value_name = "MODE")]
    mode: Option<Sweep<Opcode>>,
    #[command(flatten)]
    shared: SharedOptions<{ scope::KV }>,
}

fn modes(text: &str) -> Parsed<Sweep<Opcode>> {
    let ops = |name| match name {
        "pull" => vec![Opcode::Read],
        "push" => vec![Opcode::Write],
        _ => vec![Opcode::Read, Opcode::Write],
    };
    Ok(Sweep(parse_list(text, |name| parse_name(name, "mode", &["pull", "push", "both"]).map(ops))?.0.concat()))
}

impl CaseOptions for KvOptions {
    fn cases(&self, scenario: Scenario) -> Result<Vec<Case>> {
        let mut defaults = Params::default();
        (defaults.traffic.depth, defaults.memory.access, defaults.load.seed) =
            (USUAL_DEPTH, Some(Access::Random), Some(1));
        let kv = &mut defaults.kv;
        (kv.tokens, kv.page_tokens, kv.tp, kv.requests) =
            (Some(USUAL_TOKENS), Some(USUAL_PAGE_TOKENS), Some(1), Some(1));
        kv.element_bytes = self.element_bytes.or(Some(2));
        let of_one_model = self
            .shared
            .grid(scenario, defaults)?
            .sweep(self.mode.as_ref().or(Some(&Sweep(vec![Opcode::Read, Opcode::Write]))), |case, op| {
                case.params.traffic.op = op
            })?
            .sweep(self.requests.as_ref(), |case, count| case.params.kv.requests = Some(count))?
            .sweep(self.tp.as_ref(), |case, tp| case.params.kv.tp = Some(tp))?
            .sweep(self.page_tokens.as_ref(), |case, tokens| case.params.kv.page_tokens = Some(tokens))?
            .sweep(self.tokens.as_ref(), |case, tokens| case.params.kv.tokens = Some(tokens))?;
        let Sweep(models) =
            self.model.clone().map_or_else(|| models(USUAL_MODEL), Ok).map_err(|reason| usage!("{reason}"))?;
        super::check_run_count(
            of_one_model.0.iter().map(|case| u64::from(case.repeats)).sum::<u64>() * models.len() as u64,
        )?;
        let mut cases = Vec::new();
        for model in &models {
            for mut case in of_one_model.0.iter().cloned() {
                shape(&mut case.params, model).map_err(|reason| usage!("--model {}: {reason}", model.name))?;
                (case.name, case.list_is_default) = (scenario.title(&case.params), !self.shared.has("post_list"));
                cases.push(case);
            }
            for what in model.simplifications() {
                notes::note_once(&format!("note: {} has {what}", model.name));
            }
        }
        Ok(cases)
    }
}

fn shape(params: &mut Params, model: &ModelConfig) -> Parsed<()> {
    let kv = &mut params.kv;
    let cache = model.cache(kv.tp.unwrap_or(1).into())?;
    (kv.model, kv.layers) = (Some(model.name.clone()), Some(cache.layers as u32));
    let factors = [kv.page_tokens, kv.element_bytes].map(|factor| u64::from(factor.unwrap_or(1)));
    params.traffic.size_bytes = factors.into_iter().fold(cache.elements, u64::saturating_mul);
    Ok(())
}

impl Params {
    /// In one request of `kv`: one for each page of each layer. The last page is moved whole.
    pub fn descriptors(&self) -> Option<u64> {
        let pages = self.kv.tokens?.div_ceil(self.kv.page_tokens?.max(1));
        Some(u64::from(self.kv.layers?) * u64::from(pages))
    }

    pub fn request_bytes(&self) -> Option<u64> {
        Some(self.descriptors()?.saturating_mul(self.traffic.size_bytes))
    }

    /// In all the requests that a thread has at once.
    pub fn descriptors_at_once(&self) -> Option<u64> {
        Some(self.descriptors()?.saturating_mul(self.kv.requests?.into()))
    }
}

pub(super) fn check(case: &Case) -> Result<()> {
    let params = &case.params;
    let Some((descriptors, at_once)) = params.descriptors().zip(params.descriptors_at_once()) else {
        require!(case.scenario != Scenario::Kv, "the KV cache's settings do not fit the scenario");
        return Ok(());
    };
    let is_plain = [Opcode::Read, Opcode::Write].contains(&params.traffic.op) && params.load.mix.is_empty();
    let has_one_region = params.regions() == 1 && !params.tuning.region_per_qp;
    require!(
        case.scenario == Scenario::Kv && is_plain && has_one_region,
        "the KV cache's settings do not fit the scenario"
    );
    require!(descriptors > 0 && params.kv.page_tokens > Some(0), "--tokens and --page-tokens must be at least 1");
    require!(
        params.kv.requests.is_some_and(|count| (1..=MOST_REQUESTS).contains(&count)),
        "--requests must be {MOST_REQUESTS} or fewer"
    );
    require!(params.kv.element_bytes <= Some(8), "--element-bytes must be from 1 to 8");
    require!((1..=1 << 30).contains(&params.traffic.size_bytes), "a page is above 1 GiB; lower --page-tokens");
    require!(
        at_once <= MOST_DESCRIPTORS,
        "this has {at_once} descriptors at once, and the limit is {MOST_DESCRIPTORS}; lower --tokens or --requests, or raise --page-tokens"
    );
    require!(
        descriptors >= params.traffic.qps.into(),
        "a request has only {descriptors} descriptors to share among {} queue pairs; lower -q",
        params.traffic.qps
    );
    require!(
        params.traffic.transport.is_reliable(),
        "nothing tells when a request has arrived on {}; leave out -c",
        params.traffic.transport
    );
    require!(!params.has_card_timestamps(), "a request is timed by the CPU; leave out --timestamps");
    Ok(())
}
