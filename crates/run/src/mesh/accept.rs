//! Rank 0's job in `mesh accept`: mapping the rails, and running the steps that the survey asks for.

use std::collections::{BTreeMap, HashMap};

use device::host::launcher;
use judge::acceptance::{Reading, check_passed};
use judge::fabric::{FabricPort, HostPorts, RailMap, Step, Survey};
use model::error::{Error, Kind, Result, failed, unsupported, usage};
use model::plan::acceptance::PortAbilities;
use model::plan::{CoreSlot, hostlist};
use model::report::mesh::{Ends, LostRank, Member};
use model::report::{Finding, FindingCode, Outcome, Place};
use model::units::{join, printable};
use socket2::Socket;

use super::ranks::Ranks;
use super::{FabricAcceptance, MeshConfig};
use crate::Journal;
use crate::control::messages::{FlowOrder, FlowReadings, MeshCommand, RailPairs};

/// A mesh with more ports keeps each port's figures, and not each flow's.
const MOST_PORTS_WITH_RESULTS: usize = 256;
const MOST_NAMED_SUSPECTS: usize = 6;

pub fn run(
    config: &MeshConfig,
    fabric: &FabricAcceptance,
    listener: Socket,
    journal: &mut Journal,
    say: &mut dyn FnMut(&str),
) -> Result<()> {
    let mut ranks = Ranks::gather(config, listener)?;
    journal.report.hosts = ranks.hosts();
    let map = hosts_of(&ranks, fabric).and_then(|hosts| journal.begin().and_then(|()| map_rails(&mut ranks, hosts)));
    let map = map.inspect_err(|error| ranks.abort_all(error))?;
    let mut survey = Survey::new(map.ports(), fabric.topology.as_ref(), fabric.strategy);
    let rails = survey.ports.iter().map(|port| port.rail + 1).max().unwrap_or(0);
    say(&format!(
        "{} hosts, with {rails} {} each",
        journal.report.hosts.len(),
        if rails == 1 { "rail" } else { "rails" }
    ));
    journal.report.caveat().into_iter().for_each(&mut *say);
    let ending = run_steps(&mut ranks, &mut survey, fabric, journal, say);
    ranks.dismiss(&ending);

    if survey.steps == 0 && ending.as_ref().is_err_and(|cause| cause.kind() == Kind::Unsupported) {
        return ending;
    }
    let mut of_hosts = lost_findings(&ranks, config.membership.ranks);
    of_hosts.extend(ending.as_ref().err().map(|cause| {
        Finding::fail(
            FindingCode::NotMeasured,
            format!("the run ended before its retests, so the other findings may name good ports: {cause}"),
        )
    }));
    let is_software = survey.ports.iter().flat_map(|port| &port.facts).any(|facts| facts.software || facts.simulated);
    let is_efa = survey.ports.iter().flat_map(|port| &port.facts).any(|facts| facts.efa);
    let ports = PortAbilities { is_software, is_efa, ..PortAbilities::default() };
    let mut verdict = survey.verdict(&fabric.acceptance.on(ports), of_hosts);
    verdict.notes.extend(map.notes());
    let passed = check_passed(&verdict);
    journal.report.verdict = Some(verdict);
    journal.end(ending.is_ok(), |_| ())?;
    ending.and(passed)
}

/// A rank that never came has its name from Slurm, if that put one rank on each node in order.
fn lost_findings(ranks: &Ranks, count: u32) -> Vec<Finding> {
    let listed =
        launcher::of_this_process().node_list().and_then(|list| hostlist::expand(&list).ok()).unwrap_or_default();
    let agrees = |(rank, name): (u32, &String)| {
        ranks.member(rank).hostname.is_none_or(|own| own.split('.').next() == Some(name))
    };
    let is_in_order = listed.len() == count as usize && (0..).zip(&listed).all(agrees);
    let finding = |LostRank { member, reason }| {
        let hostname = member.hostname.or_else(|| listed.get(member.rank as usize).filter(|_| is_in_order).cloned());
        let unnamed =
            if hostname.is_none() { ". Its host's name is not known, and so is not among those to drain" } else { "" };
        let message = format!("rank {} was lost: {reason}{unnamed}", member.rank);
        Finding::fail(FindingCode::Unreachable, message).at(Place {
            hostname,
            rank: Some(member.rank),
            ..Place::default()
        })
    };
    ranks.lost_ranks().into_iter().map(finding).collect()
}

fn hosts_of(ranks: &Ranks, fabric: &FabricAcceptance) -> Result<Vec<HostPorts>> {
    let mut hosts = Vec::new();
    let mut seen = HashMap::new();
    for host in ranks.hosts() {
        let (rank, hostname) = (host.rank.unwrap_or(0), host.hostname.clone().unwrap_or_default());
        // Ranks on `shm` cannot be on different hosts.
        if let Some(other) = seen.insert(hostname.clone(), rank).filter(|_| !host.device.simulated) {
            return Err(usage!(
                "ranks {other} and {rank} are both on {}; start one for each host, with srun --ntasks-per-node=1 or \
                 mpirun --map-by ppr:1:node, and it takes all of that host's rails",
                printable(&hostname)
            ));
        } else if fabric.topology.as_ref().is_some_and(|tree| tree.leaf_of(&hostname).is_none()) {
            return Err(usage!(
                "the --topology file has no host {}; add it to its switch's Nodes=",
                printable(&hostname)
            ));
        }
        let spare = ranks.spare_ports(rank);
        hosts.push(HostPorts {
            rank,
            hostname,
            rails: host.ports().to_vec(),
            others: spare.active,
            unusable: spare.unusable,
        });
    }
    // Then it is the options or the job that is wrong, and not each host.
    match ranks.cause_of_loss(0).filter(|_| hosts.is_empty()) {
        Some(cause) => Err(Error::new(cause.kind(), format!("no rank can take part. Of rank 0: {}", cause.message()))),
        None if hosts.is_empty() => Err(failed!("no rank can take part")),
        None => Ok(hosts),
    }
}

fn map_rails(ranks: &mut Ranks, hosts: Vec<HostPorts>) -> Result<RailMap> {
    let mut map = RailMap::new(hosts);
    while let wave @ [_, ..] = &map.next_wave()[..] {
        for [host, server] in wave.iter().map(|pair| pair.map(|host| map.hosts[host].rank)) {
            let server = ranks.address(host, server).ok_or_else(|| failed!("rank {server} has no address"))?;
            let core_slots = [CoreSlot { place: 0, of: 1 }; 2];
            ranks.send(host, &MeshCommand::FindRails(FlowOrder { server, core_slots, ports: None }))?;
        }
        for pair in wave {
            let connected = ranks.receive::<RailPairs>(map.hosts[pair[0]].rank)?;
            map.record(*pair, &connected.map_or(Vec::new(), |RailPairs(pairs)| pairs));
        }
    }
    Ok(map)
}

fn run_steps(
    ranks: &mut Ranks,
    survey: &mut Survey,
    fabric: &FabricAcceptance,
    journal: &mut Journal,
    say: &mut dyn FnMut(&str),
) -> Result<()> {
    let keeps_results = survey.ports.len() <= MOST_PORTS_WITH_RESULTS && !fabric.strategy.is_thorough;
    let mut known_losses = std::collections::HashSet::new();
    loop {
        ranks.note_losses();
        for LostRank { member, reason } in
            ranks.lost_ranks().into_iter().filter(|lost| known_losses.insert(lost.member.rank))
        {
            say(&format!("lost {member}: {reason}"));
            survey.lose(member.rank);
        }
        let Some(step) = survey.next_step() else { return Ok(()) };
        let (readings, outcomes) = run_step(ranks, &survey.ports, &step, keeps_results)?;
        if let Some(refusal) = refusal_of_all(&readings).filter(|_| survey.steps == 0) {
            return Err(refusal);
        }
        survey.record(&step, readings);
        journal.report.results.extend(outcomes.into_iter().map(|outcome| Outcome { repeat: survey.steps, ..outcome }));
        journal.save_before(std::time::Duration::MAX)?;
        // Judging all that has run takes time, and the rounds of a thorough run are many.
        let suspects = if fabric.strategy.is_thorough && !step.is_retest { None } else { Some(survey.suspects()) };
        let suspects = match suspects.as_deref() {
            None => String::new(),
            Some([]) => "; no suspect".into(),
            Some(all) => {
                let more = all.len().checked_sub(MOST_NAMED_SUSPECTS + 1).map(|more| format!(" and {} more", more + 1));
                format!("; suspects: {}{}", join(all.iter().take(MOST_NAMED_SUSPECTS), ", "), more.unwrap_or_default())
            }
        };
        let flows = if step.flows.len() == 1 { "1 flow".into() } else { format!("{} flows", step.flows.len()) };
        say(&format!("step {}: {}, {flows}{suspects}", survey.steps, step.purpose));
    }
}

/// Settings that no flow can run with say nothing of any host.
fn refusal_of_all(readings: &[Option<Reading>]) -> Option<Error> {
    let refusal = |reading: &Reading| reading.refusal().map(|reason| unsupported!("no flow can run: {reason}"));
    readings.iter().flatten().map(refusal).reduce(|first, next| next.and(first))?
}

/// A flow has no reading if one of its ranks is lost.
fn run_step(
    ranks: &mut Ranks,
    ports: &[FabricPort],
    step: &Step,
    keeps_results: bool,
) -> Result<(Vec<Option<Reading>>, Vec<Outcome>)> {
    let pairs: Vec<_> = step.flows.iter().map(|[from, to]| (ports[*from].rank, ports[*to].rank)).collect();
    let device = |port: usize| ports[port].facts.as_ref().and_then(|facts| facts.name.clone().zip(facts.port));
    let mut orders = BTreeMap::<u32, (Vec<usize>, Vec<FlowOrder>)>::new();
    // Only the sends of the data check keep the server's core busy, and they are not timed.
    for (place, core_slots) in ranks.core_slots([true, false], &pairs).into_iter().enumerate() {
        let ((from, to), [client, server]) = (pairs[place], step.flows[place].map(device));
        if let Some(address) = ranks.address(from, to) {
            let (places, flows) = orders.entry(from).or_default();
            places.push(place);
            flows.push(FlowOrder { server: address, core_slots, ports: client.zip(server).map(Into::into) });
        }
    }
    let commands = orders
        .iter_mut()
        .map(|(rank, (_, flows))| (*rank, MeshCommand::Accept { flows: std::mem::take(flows), keeps_results }));
    let mut received = HashMap::new();
    ranks.start_together(commands.collect(), &mut received)?;
    ranks.note_losses();
    let mut readings = vec![None; pairs.len()];
    let mut outcomes = Vec::new();
    for (rank, (places, _)) in orders {
        for (place, (reading, outcome)) in
            places.into_iter().zip(received.remove(&rank).map_or(Vec::new(), |FlowReadings(all)| all))
        {
            let [client, server] = step.flows[place].map(|port| {
                let FabricPort { rank, hostname, name, .. } = &ports[port];
                Member { rank: *rank, hostname: Some(hostname.clone()), device: Some(name.clone()) }
            });
            readings[place] = ranks.loss(server.rank).is_none().then_some(reading);
            outcomes.extend(outcome.map(|outcome| Outcome { ends: Some(Ends { client, server }), ..outcome }));
        }
    }
    Ok((readings, outcomes))
}
