//! Following each case through the reports, by the rules that `compare` pairs cases with.

use std::collections::HashMap;
use std::sync::Arc;

use super::digest::{CaseDigest, Digest};
use crate::compare::{Runs, pair};

/// One case in each report that has it, with the report's place. A series starts with its first.
pub type CaseSeries<'a> = Vec<(usize, &'a CaseDigest)>;

pub fn runs_of(case: &CaseDigest) -> Option<Runs<'_>> {
    Runs::among([&*case.specimen]).pop()
}

/// `digests` are in order of time.
pub fn follow(digests: &[Digest]) -> Vec<CaseSeries<'_>> {
    let mut all = Vec::<CaseSeries>::new();
    let mut known = HashMap::<_, Vec<usize>>::new();
    for (place, digest) in digests.iter().enumerate() {
        let is_open = |series: &CaseSeries| series[series.len() - 1].0 < place;
        let mut strangers = Vec::new();
        for case in &digest.cases {
            match known.get(&Arc::as_ptr(&case.specimen)).and_then(|ids| ids.iter().find(|id| is_open(&all[**id]))) {
                Some(id) => all[*id].push((place, case)),
                None => strangers.extend(runs_of(case).map(|runs| (runs, case))),
            }
        }
        if strangers.is_empty() {
            continue;
        }
        let last_runs = |id: usize| Some((runs_of(all[id].last()?.1)?, id));
        let (old, ids): (Vec<_>, Vec<_>) = (0..all.len()).filter(|id| is_open(&all[*id])).filter_map(last_runs).unzip();
        let (new, cases): (Vec<_>, Vec<_>) = strangers.into_iter().unzip();
        let partners: HashMap<_, _> =
            pair(&old, &new, true).into_iter().zip(ids).filter_map(|(partner, id)| Some((partner?, id))).collect();
        for (at, case) in cases.into_iter().enumerate() {
            let id = partners.get(&at).copied().unwrap_or(all.len());
            all.resize_with(all.len().max(id + 1), Vec::new);
            all[id].push((place, case));
            known.entry(Arc::as_ptr(&case.specimen)).or_default().push(id);
        }
    }
    all
}
