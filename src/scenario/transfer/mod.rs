//! The scenarios that run plain verbs: set up, warm up, measure, and compare notes.

mod account;
mod crew;
mod offered;
mod shape;
mod worker;

use self::account::Account;
use self::crew::Crew;
use self::shape::Shape;
use self::worker::Worker;
use super::Session;
use super::connect::record_path;
use crate::device::{Device, counter_change};
use crate::error::{Result, failed};
use crate::plan::{Case, Wait};
use crate::report::Outcome;
use crate::units::Length;

pub fn play<D: Device>(session: &Session, device: &D, case: &Case) -> Result<Outcome> {
    let control = session.control();
    let params = &case.params;
    let shape = Shape::new(case, session.role);
    let cores = session.quota.admit(params, shape.memory()).and_then(|()| match case.seats {
        Some([client, server]) => session.seated_cores(params, if session.is_client() { client } else { server }),
        None => session.cores(params).map(|cores| (cores, false)),
    });
    let polling = |cores: &Vec<usize>| if shape.has_threads() { cores.clone() } else { Vec::new() };
    let ((cores, is_overbooked), their_cores) = control.trade(cores, |(cores, _)| polling(cores))?;
    let crowded_core = session
        .crowded_core(&polling(&cores), &their_cores)
        .or(polling(&cores).pop().filter(|_| is_overbooked))
        .filter(|_| params.wait == Wait::Poll);

    let workers = cores.iter().map(|core| Worker::new(device, &shape, *core)).collect();
    let (workers, offers) = control.trade(workers, |workers: &Vec<_>| {
        workers.iter().map(|worker: &Worker<_>| worker.offer(&shape)).collect::<Vec<_>>()
    })?;
    let mut crew = Crew::new(session, device, &shape, workers, crowded_core.is_some());
    control.guard(|| {
        if offers.len() != cores.len() {
            return Err(failed!("the peer has {} threads where {} were agreed", offers.len(), cores.len()));
        }
        let path = crew.connect(&offers)?;
        control.meet()?;
        if params.warmup() != Length::Count(0) {
            crew.run(params.warmup(), false)?;
        }
        let before = device.counters();
        session.gate.iter().for_each(|gate| gate());
        let shifts = crew.run(params.length(), true)?;
        let counters = counter_change(&before, &device.counters());
        let account = Account::new(session, &shape, &shifts, counters, crew.findings(), crowded_core);
        let (ours, theirs) = control.trade(Ok(account), Account::clone)?;
        let mut case = case.clone();
        [case.params.cpus, case.params.server_cpus] = session.in_order(polling(&cores), their_cores);
        let mut outcome = account::settle(&case, &shape, session.in_order(ours, theirs), session.shares_port())?;
        outcome.details.samples_ns = shifts.into_iter().flat_map(|shift| shift.tally.samples).collect();
        path.iter().for_each(|path| record_path(&mut outcome, path));
        Ok(outcome)
    })
}
