//! The scenarios that run plain verbs: set up, warm up, measure, and compare notes.

mod offered;
mod resources;
mod summary;
mod worker;
mod workers;

use self::resources::Resources;
use self::summary::TransferSummary;
use self::worker::Worker;
use self::workers::Workers;
use super::End;
use super::connect::record_path;
use crate::device::{Device, counter_change};
use crate::error::{Result, failed};
use crate::plan::{Case, Wait};
use crate::report::Outcome;
use crate::units::Length;

pub fn play<D: Device>(end: &End, device: &D, case: &Case) -> Result<Outcome> {
    let control = end.control();
    let params = &case.params;
    let resources = Resources::new(case, end.role);
    let cores = end.limits.admit(params, resources.memory()).and_then(|()| match case.core_slots {
        Some([client, server]) => end.cores_for_slot(params, if end.is_client() { client } else { server }),
        None => end.cores(params).map(|cores| (cores, false)),
    });
    let polling = |cores: &Vec<usize>| if resources.has_threads() { cores.clone() } else { Vec::new() };
    let ((cores, is_overbooked), their_cores) = control.exchange_part(cores, |(cores, _)| polling(cores))?;
    let crowded_core = end
        .crowded_core(&polling(&cores), &their_cores)
        .or(polling(&cores).pop().filter(|_| is_overbooked))
        .filter(|_| params.run.wait == Wait::Poll);

    let workers = cores.iter().map(|core| Worker::new(device, &resources, *core)).collect();
    let (workers, offers) = control.exchange_part(workers, |workers: &Vec<_>| {
        workers.iter().map(|worker: &Worker<_>| worker.offer(&resources)).collect::<Vec<_>>()
    })?;
    let mut team = Workers::new(end, device, &resources, workers, crowded_core.is_some());
    control.guard(|| {
        if offers.len() != cores.len() {
            return Err(failed!("the peer has {} threads where {} were agreed", offers.len(), cores.len()));
        }
        let path = team.connect(&offers)?;
        control.barrier()?;
        if params.warmup() != Length::Count(0) {
            team.run(params.warmup(), false)?;
        }
        let before = device.counters();
        end.gate.iter().for_each(|gate| gate());
        let results = team.run(params.length(), true)?;
        let counters = counter_change(&before, &device.counters());
        let summary = TransferSummary::new(end, &resources, &results, counters, team.verification(), crowded_core);
        let (ours, theirs) = control.exchange_part(Ok(summary), TransferSummary::clone)?;
        let mut case = case.clone();
        [case.params.run.cpus, case.params.run.server_cpus] = end.in_order(polling(&cores), their_cores);
        let mut outcome = summary::combine(&case, &resources, end.in_order(ours, theirs), end.shares_port())?;
        outcome.details.samples_ns = results.into_iter().flat_map(|result| result.measurement.samples).collect();
        path.iter().for_each(|path| record_path(&mut outcome, path));
        Ok(outcome)
    })
}
