//! Making a rank's ends of a step's flows, and connecting them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use device::memory::gpu::GpuInfo;
use engine::Verification;
use model::error::{Result, failed};
use model::plan::{Role, Scenario, Wait};

use super::hop::{HopPlanner, SharedSlots};
use super::pass::Seat;
use super::step::{Kept, LocalEnd, Step};
use super::worker::ThreadOffer;
use super::{PortGpu, TransferPlan, Worker, gpu};
use crate::cores::{CoreNeed, Placement};
use crate::group::Patience;
use crate::limits::Reservation;
use crate::qp_link::QpLink;
use crate::{CasePort, Demand, Flow, JOIN_DELAY, ThreadMeasurement};

/// An end of a flow, before anything is made for it.
struct Wanted<'a> {
    flow: &'a Flow,
    role: Role,
    port_index: usize,
    plan: TransferPlan<'a>,
}

/// What the rank grants its ends together.
struct Grant {
    reservation: Reservation,
    placements: Vec<Placement>,
    gpus: Vec<Option<(GpuInfo, u64)>>,
}

fn admit(step: &Step, wanted: &[Wanted]) -> Result<Grant> {
    let rank = step.rank;
    let mut demand = Demand::of_step(Duration::ZERO);
    let mut needs = Vec::new();
    for Wanted { flow, plan, .. } in wanted {
        demand = demand.and(plan.demand().times(plan.params.traffic.threads));
        if !flow.is_background {
            demand.time = demand.time.max(plan.params.known_time().min(step.order.interval.unwrap_or(Duration::MAX)));
        }
    }
    let reservation = rank.config.limits.admit(demand)?;
    let mut ends = Vec::new();
    // One that cannot be opened fails its own flows later.
    let opened: Vec<_> = wanted.iter().map(|end| rank.port(end.port_index).ok()).collect();
    for (Wanted { role, port_index, plan, .. }, open) in wanted.iter().zip(&opened) {
        let port = &open.as_ref().map_or(&rank.offered[*port_index], |open| open.endpoint()).port;
        let polls = plan.has_threads() && plan.hop.is_none_or(|hop| hop.has_own_thread);
        let need = CoreNeed { numa_node: port.numa_node, polls };
        needs.extend(std::iter::repeat_n(need, plan.params.traffic.threads as usize));
        ends.push((*role, plan, port));
    }
    let mut placements = rank.place(&needs, &step.order.cores)?;
    if step.order.is_collective() {
        let mut of_rails = BTreeMap::new();
        for (end, placement) in wanted.iter().zip(&mut placements) {
            *placement = *of_rails.entry(end.flow.rail).or_insert(*placement);
        }
    }
    Ok(Grant { reservation, placements, gpus: gpu::choose(&rank.config.limits, &ends)? })
}

/// Gives `step` its ends, and `seats` their workers. An end that cannot be made is reported, and left out.
pub fn make_ends(step: &mut Step, seats: &mut Vec<Seat>) -> Result<Option<Reservation>> {
    let (rank, order) = (step.rank, step.order);
    let (mut wanted, mut hops) = (Vec::new(), HopPlanner::default());
    for (flow, role, own) in order.own_flows() {
        let (case, port) = (&order.cases[flow.case], &rank.offered_port(own.port)?.port);
        // Only an open port knows its limits. One that cannot be opened fails its flows below.
        let open = (flow.hop.is_some() || case.scenario == Scenario::Kv).then(|| rank.port(own.port).ok()).flatten();
        let port = open.as_ref().map_or(port, |open| &open.endpoint().port);
        let mut plan = TransferPlan::new(case, role, port);
        if let Some(hop) = hops.plan(case, flow, role, own.port, port) {
            plan = plan.for_hop(hop);
        }
        wanted.push(Wanted { flow, role, port_index: own.port, plan });
    }
    let Grant { reservation, placements, gpus } = match admit(step, &wanted) {
        Ok(grant) => grant,
        Err(error) => {
            for Wanted { flow, role, .. } in &wanted {
                step.refuse_or_fail(flow, *role, error.clone().in_setting_up())?;
            }
            return Ok(None);
        }
    };
    step.rounds = hops.rounds(&order.cases[0].params, rank.timeout);
    let (mut ports, mut shared_slots) = (BTreeMap::new(), SharedSlots::new());
    let mapped_bytes = Rc::default();
    let mut placements = &placements[..];
    for (Wanted { flow, role, port_index, plan }, gpu) in wanted.into_iter().zip(gpus) {
        let own;
        (own, placements) = placements.split_at(plan.params.traffic.threads as usize);
        let far = order.far_port(flow.far_ends(role)[0])?;
        let partition = rank.offered[port_index].port.usual_pkey_index(&far.endpoint.port);
        // Flows of one case on one port share a protection domain.
        let port = ports.entry((port_index, flow.case, partition)).or_insert_with(|| -> Result<_> {
            let has_events = plan.params.run.wait == Wait::Event;
            let port = CasePort::new(rank, plan.case, rank.port(port_index)?, &far.endpoint)?;
            port.open.check_health()?;
            Ok(CasePort { has_events, mapped_bytes: Rc::clone(&mapped_bytes), ..port })
        });
        let made = port.clone().and_then(|mut port: CasePort| {
            port.has_events &= plan.has_threads();
            let gpu = gpu.map(|(info, needed)| PortGpu::prepare(&port, role, &info, needed)).transpose()?;
            let workers = own.iter().map(|placement| match plan.hop.zip(step.rounds.clone()) {
                Some((hop, rounds)) => Worker::for_hop(&port, &hop, placement.core, || {
                    hop.spec(&port, port_index, gpu.as_ref(), rounds, &mut shared_slots)
                }),
                None => Worker::new(&port, &plan, placement.core, gpu.as_ref()),
            });
            Ok((workers.collect::<Result<Vec<_>>>()?, gpu, port))
        });
        let (workers, gpu, port) = match made {
            Ok(made) => made,
            Err(error) => {
                step.refuse_or_fail(flow, role, error.in_setting_up())?;
                continue;
            }
        };
        let mut kept = Kept::default();
        for (thread, worker) in workers.into_iter().enumerate() {
            let (core, footprint) = (plan.has_threads().then_some(worker.core), worker.footprint);
            kept.threads.push(ThreadMeasurement {
                rail: flow.rail,
                thread: thread as u32,
                core,
                footprint,
                ..ThreadMeasurement::default()
            });
            kept.verifications.push(Verification::default());
            seats.push(Seat { end: step.ends.len(), thread, worker });
        }

        let contested = own.iter().rfind(|placement| placement.is_contested && plan.params.run.wait == Wait::Poll);
        let far_core =
            own.iter().map(|placement| placement.core).find(|core| plan.has_threads() && port.is_far_from(*core));
        step.ends.push(LocalEnd {
            flow,
            role,
            plan,
            port_index,
            far,
            cancellation: step.team.group.cancellation(far.end.rank),
            faults: [Default::default(), port.open.fault.clone(), step.stop.clone()],
            port,
            gpu,
            shared_core: contested.map(|placement| placement.core),
            far_core,
            connection: None,
            may_reorder_writes: false,
            standings: Default::default(),
            kept: RefCell::new(kept),
        });
    }
    Ok(Some(reservation))
}

/// All ranks call this together. Each connects its flows in the order of their ids, so that rdma_cm cannot deadlock.
pub fn connect(step: &mut Step, seats: &mut [Seat]) -> Result<()> {
    let mut letters = Vec::new();
    for seats in seats.chunk_by_mut(|a, b| a.end == b.end) {
        let end = &step.ends[seats[0].end];
        let link = end.link();
        match seats.iter_mut().map(|seat| seat.worker.offer(&end.port, &end.plan, &link)).collect::<Result<Vec<_>>>() {
            Ok(offers) => letters.push((end.flow.id, offers)),
            Err(error) => step.fail_setting_up(end, error)?,
        }
    }
    let offers = step.exchange(letters, Patience::Short)?;
    for seats in seats.chunk_by_mut(|a, b| a.end == b.end) {
        let place = seats[0].end;
        let end = &mut step.ends[place];
        // A port's fault may be news to the far end, which would then wait for rdma_cm.
        if step.team.fault(end.flow.id).is_some() {
            continue;
        }
        let theirs = offers.get(&end.flow.id).map_or(&[][..], |offers| &offers[0]);
        if let Err(error) = connect_end(end, seats, theirs) {
            step.fail_setting_up(&step.ends[place], error)?;
        }
    }
    step.barrier(Patience::Short)?;
    if step.order.cases.iter().any(|case| case.params.traffic.multicast) {
        std::thread::sleep(JOIN_DELAY);
    }
    Ok(())
}

fn connect_end(end: &mut LocalEnd, seats: &mut [Seat], theirs: &[ThreadOffer]) -> Result<()> {
    if theirs.len() != seats.len() {
        return Err(failed!("the peer has {} threads where {} were agreed", theirs.len(), seats.len()));
    }
    for (Seat { worker, thread, .. }, offer) in seats.iter_mut().zip(theirs) {
        let link = QpLink { first_label: end.plan.first_label(*thread), ..end.link() };
        end.connection = Some(worker.connect(&end.port, &end.plan, &link, offer)?);
        end.may_reorder_writes |= worker.may_reorder_writes;
        let polls_beside = end.far.shares_kernel && end.plan.has_threads() && end.plan.params.run.wait == Wait::Poll;
        if polls_beside && theirs.iter().any(|offer| offer.core == Some(worker.core)) {
            end.shared_core = Some(worker.core);
        }
    }
    Ok(())
}
