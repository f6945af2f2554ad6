//! Messages of several verbs and sizes in one case: the options that give them, and their rules.

use std::path::PathBuf;

use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::options::{CaseGrid, CaseOptions, SharedOptions};
use super::params::scope;
use super::values::{count, parse_op};
use super::{Case, Params, Scenario, mix_file};
use crate::error::{Result, require, usage};
use crate::hardware::Opcode;
use crate::units::{Parsed, Sweep, format_size, join, parse_list, parse_size};

pub const MOST_PARTS: usize = 4096;
/// A histogram takes a quarter of a megabyte, so a longer mix has one for each verb.
const MOST_TIMED_APART: usize = 8;

/// One kind of message in a mix.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    pub op: Opcode,
    pub size_bytes: u64,
    pub weight: u32,
}

/// A verb, perhaps its size, and its weight.
type WrittenPart = (Opcode, Option<u64>, u32);

fn mixes(text: &str) -> Parsed<Sweep<Vec<WrittenPart>>> {
    let part = |text: &str| {
        let mut fields = text.splitn(3, ':').map(str::trim);
        let op = parse_op(fields.next().unwrap_or_default())?;
        let size = fields.next().filter(|size| !size.is_empty()).map(parse_size).transpose()?;
        Ok((op, size, fields.next().map(count).transpose()?.unwrap_or(1)))
    };
    parse_list(text, |mix| mix.split('+').map(part).collect())
}

/// `None` if any is a mix, or has a size.
fn plain_verbs(mixes: &[Vec<WrittenPart>]) -> Option<Vec<Opcode>> {
    mixes.iter().map(|mix| if let [(op, None, _)] = mix[..] { Some(op) } else { None }).collect()
}

#[derive(Args, Clone)]
pub struct MixOptions<const SCOPE: u8> {
    /// send, read, write, write-imm, send-imm, fetch-add or cmp-swap, or a mix of VERB:SIZE:WEIGHT such as
    /// read:4K:7+write:64:3; takes a list
    #[arg(value_parser = mixes, required_unless_present = "mix_file")]
    op: Option<Sweep<Vec<WrittenPart>>>,
    /// A mix, as CSV with the columns op, size and weight in place of OP; or the sizes of OP, with their cumulative shares
    #[arg(long, value_name = "FILE")]
    mix_file: Option<PathBuf>,
    #[command(flatten)]
    pub(super) options: SharedOptions<SCOPE>,
}

impl<const SCOPE: u8> MixOptions<SCOPE> {
    fn mixes(&self) -> Result<Vec<Vec<WrittenPart>>> {
        let written = |part: Part| (part.op, Some(part.size_bytes), part.weight);
        let given: Vec<_> = self.op.iter().flat_map(|list| list.0.clone()).collect();
        let Some(path) = &self.mix_file else { return Ok(given) };
        let verbs =
            plain_verbs(&given).ok_or_else(|| usage!("--mix-file has the sizes and weights; give a verb alone"))?;
        Ok(mix_file::read(path, &verbs)?.into_iter().map(|parts| parts.into_iter().map(written).collect()).collect())
    }

    pub(super) fn grid(&self, scenario: Scenario) -> Result<CaseGrid> {
        let mixes = self.mixes()?;
        if let (Some(ops), Scenario::Bw) = (plain_verbs(&mixes), scenario) {
            return self.options.verb_grid(scenario, &Sweep(ops));
        }
        let usual_size = if scenario == Scenario::Bw { 64 << 10 } else { 4096 };
        let mut cases = Vec::new();
        for mix in &mixes {
            let size = |size: u64| if self.options.has_size() { size } else { usual_size };
            let mut grid = self.options.verb_grid(scenario, &Sweep(vec![mix[0].0]))?;
            let takes_size = mix.iter().any(|(op, size, _)| size.is_none() && (mix.len() == 1 || !op.is_atomic()));
            require!(takes_size || !self.options.has_size(), "the mix gives every size; leave out --size");
            for Case { name, params, size_is_default, .. } in &mut grid.0 {
                let part = |&(op, own, weight): &WrittenPart| {
                    let is_fixed = op.is_atomic() && (mix.len() > 1 || *size_is_default);
                    Part {
                        op,
                        size_bytes: own.unwrap_or(if is_fixed { 8 } else { size(params.traffic.size_bytes) }),
                        weight,
                    }
                };
                let parts: Vec<_> = mix.iter().map(part).collect();
                params.traffic.size_bytes = parts.iter().map(|part| part.size_bytes).max().unwrap_or(0);
                params.load.mix = if parts.len() > 1 { parts } else { Vec::new() };
                *name = scenario.title(params);
                *size_is_default = *size_is_default && takes_size;
            }
            cases.extend(grid.0);
            super::check_run_count(cases.iter().map(|case| u64::from(case.repeats)).sum())?;
        }
        Ok(CaseGrid(cases))
    }
}

pub type BandwidthOptions = MixOptions<{ scope::VERBS }>;

impl CaseOptions for BandwidthOptions {
    fn cases(&self, scenario: Scenario) -> Result<Vec<Case>> {
        Ok(self.grid(scenario)?.0)
    }
}

impl Params {
    /// The kinds of message: those of the mix, or the one.
    pub fn parts(&self) -> Vec<Part> {
        if self.load.mix.is_empty() {
            vec![Part { op: self.traffic.op, size_bytes: self.largest_message(), weight: 1 }]
        } else {
            self.load.mix.clone()
        }
    }

    pub fn any_op(&self, is: impl Fn(Opcode) -> bool) -> bool {
        is(self.traffic.op) || self.load.mix.iter().any(|part| is(part.op))
    }

    pub fn mean_size(&self) -> f64 {
        let total =
            |value: fn(&Part) -> f64| self.parts().iter().map(|part| f64::from(part.weight) * value(part)).sum::<f64>();
        total(|part| part.size_bytes as f64) / total(|_| 1.0)
    }

    /// Its parts are timed, and shown, by verb.
    pub fn has_long_mix(&self) -> bool {
        self.load.mix.len() > MOST_TIMED_APART
    }

    /// For each of [`Self::parts`], which histogram it is recorded in.
    pub fn histogram_of_parts(&self) -> Vec<usize> {
        let verbs = self.posted_ops();
        let parts = self.parts();
        if !self.has_long_mix() {
            return (0..parts.len()).collect();
        }
        let of_verb = |part: &Part| verbs.iter().position(|op| *op == part.op);
        parts.iter().enumerate().map(|(place, part)| of_verb(part).unwrap_or(place)).collect()
    }

    pub(super) fn mix_in_words(&self) -> String {
        let part =
            |part: &Part| format!("{}:{}:{}", part.op, format_size(part.size_bytes).replace(' ', ""), part.weight);
        match self.has_long_mix() {
            true => format!("{} ({} rows)", join(self.posted_ops(), "+"), self.load.mix.len()),
            false => join(self.load.mix.iter().map(part), "+"),
        }
    }
}

pub(super) fn check(scenario: Scenario, params: &Params) -> Result<()> {
    let [first, ..] = params.load.mix[..] else { return Ok(()) };
    require!(scenario.is_open_loop() || scenario == Scenario::Bw, "only bw, load and capacity take a mix");
    require!(params.load.mix.len() <= MOST_PARTS, "a mix has at most {MOST_PARTS} parts");
    let fits = |part: &Part| part.weight > 0 && part.size_bytes <= params.traffic.size_bytes;
    require!(first.op == params.traffic.op && params.load.mix.iter().all(fits), "the mix does not fit the case");
    require!(
        params.load.mix.iter().all(|part| !part.op.is_atomic() || part.size_bytes == 8),
        "an atomic always moves 8 bytes"
    );
    let is_plain = params.traffic.transport.is_reliable()
        && !params.run.verify
        && params.queues.sges == 1
        && params.memory.working_set_bytes.unwrap_or(0) == 0;
    require!(
        is_plain,
        "a mix runs on a reliable transport, and without --verify, --sges or --working-set; run its parts alone for those"
    );
    Ok(())
}
