//! Rank 0, which knows every rank's ports and gives each its order.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use device::host::cpu::Cores;
use model::error::{Result, failed};
use model::hardware::{Endpoint, Probing, UnusablePort};
use model::plan::acceptance::PathTrial;
use model::plan::{Params, Role};
use model::report::{Audit, Host};
use model::stats::paths::PairPaths;

use crate::cores::CoreNeed;
use crate::member::{Audited, Opened, UnusablePorts};
use crate::{CoreOrder, FarPort, Flow, FlowEnd, Group, Introduction, Order, Rank, Request, paths, probe};

/// How long an end of a trial of paths waits for a far end that is silent.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Leader {
    // Dropped first, which tells the members that the session is over.
    pub group: Group,
    pub rank: Rank,
    /// By rank. One that never came has none.
    introductions: Vec<Option<Introduction>>,
    /// With the limits that only an open device can tell.
    opened: BTreeMap<FlowEnd, Rc<Endpoint>>,
    unusable: BTreeMap<u32, Vec<UnusablePort>>,
    /// All ranks are in this process, under one command line.
    pub is_local: bool,
}

impl Leader {
    pub fn new(rank: Rank, group: Group, is_local: bool) -> Result<Self> {
        let mut introductions = vec![Some(rank.introduction())];
        for member in 1..group.size() {
            introductions.push(group.receive(member).map_err(|error| group.fail(error))?);
        }
        Ok(Self { group, rank, introductions, opened: BTreeMap::new(), unusable: BTreeMap::new(), is_local })
    }

    pub fn introduction(&self, rank: u32) -> Option<&Introduction> {
        self.introductions[rank as usize].as_ref()
    }

    pub fn offered(&self, rank: u32) -> &[Endpoint] {
        self.introduction(rank).map_or(&[], |introduction| &introduction.offered)
    }

    /// With its limits, once it has been opened.
    pub fn endpoint(&self, end: FlowEnd) -> &Endpoint {
        self.opened.get(&end).map_or_else(|| &self.offered(end.rank)[end.port], Rc::as_ref)
    }

    pub fn opened(&self, end: FlowEnd) -> Option<Rc<Endpoint>> {
        self.opened.get(&end).cloned()
    }

    pub fn share_kernel(&self, one: u32, other: u32) -> bool {
        self.introduction(one).zip(self.introduction(other)).is_some_and(|(one, other)| one.boot_id == other.boot_id)
    }

    /// The ports that a rank has and cannot offer.
    pub fn unusable(&mut self, rank: u32) -> Result<Vec<UnusablePort>> {
        if !self.unusable.contains_key(&rank) {
            let ports = if rank == 0 {
                self.rank.config.selection.unusable(&self.rank.offered)?
            } else {
                self.group.send(rank, &Request::ListUnusable)?;
                self.group.receive(rank)?.map_or(Vec::new(), |UnusablePorts(ports)| ports)
            };
            self.unusable.insert(rank, ports);
        }
        Ok(self.unusable[&rank].clone())
    }

    /// Has each rank open these ports, all at once. Returns each one's description, or why it could not.
    pub fn open(&mut self, ports: &BTreeMap<u32, Vec<usize>>) -> Result<BTreeMap<u32, Result<Host>>> {
        for (rank, indices) in ports.range(1..) {
            self.group.send(*rank, &Request::Open(indices.clone()))?;
        }
        let mut hosts = BTreeMap::new();
        for (&rank, indices) in ports {
            let opened = match self.group.control(rank) {
                None => self.rank.describe(Role::Client, indices),
                Some(control) => match self.group.receive(rank)? {
                    Some(Opened(opened)) => opened.map_err(|error| error.received_from_peer().on(control.peer_name())),
                    None => Err(failed!("rank {rank} was lost")),
                },
            };
            let host = opened.and_then(|(endpoints, host)| {
                let offered = indices.iter().map(|index| self.offered(rank)[*index].port.link_layer);
                if !offered.eq(endpoints.iter().map(|endpoint| endpoint.port.link_layer)) {
                    return Err(failed!("the peer opened other devices than were agreed"));
                }
                self.opened
                    .extend(indices.iter().map(|&port| FlowEnd { rank, port }).zip(endpoints.into_iter().map(Rc::new)));
                Ok(host)
            });
            hosts.insert(rank, host);
        }
        Ok(hosts)
    }

    fn tell_all(&self, request: &Request) -> Result<()> {
        (1..self.group.size()).try_for_each(|rank| self.group.send(rank, request))
    }

    pub fn begin_audit(&self) -> Result<()> {
        self.tell_all(&Request::BeginAudit).map(|()| self.rank.begin_audit())
    }

    /// By rank. One that was lost has none.
    pub fn audit(&self) -> Result<Vec<Option<Audit>>> {
        self.tell_all(&Request::Audit)?;
        let mut audits = vec![Some(self.rank.audit())];
        for rank in 1..self.group.size() {
            audits.push(self.group.receive(rank)?.map(|Audited(audit)| audit));
        }
        Ok(audits)
    }

    /// Tries each pair of ports with one message. Returns why each does not connect, if it does not.
    pub fn probe(&self, pairs: &[[FlowEnd; 2]], how: Probing) -> Result<Vec<Option<model::error::Error>>> {
        let mut order = Order::of_pairs(pairs);
        for (rank, own) in self.split(&mut order) {
            self.group.send(rank, &Request::Probe(own, how))?;
        }
        let mut faults = probe::run(&self.rank, &self.group, &order, how)?;
        let may_be_of_paths =
            |at: &usize| faults[*at].is_some() && pairs[*at].iter().all(|end| self.endpoint(*end).chooses_its_paths());
        let places = Vec::from_iter((0..pairs.len()).filter(may_be_of_paths));
        if let (Some(paths), false) = (how.paths, places.is_empty()) {
            let trial = PathTrial {
                paths,
                settings: Params::default().path.attr(),
                pkey_index: how.pkey_index,
                uses_cm: how.rdma_cm,
            };
            // Most that fail here are of two networks, so they are not waited for long.
            let found =
                self.try_paths_within(&Vec::from_iter(places.iter().map(|at| pairs[*at])), &trial, PATIENCE / 4)?;
            for (place, paths) in places.into_iter().zip(found) {
                faults[place].take_if(|_| paths.iter().flatten().any(|reading| !reading.bad.is_empty()));
            }
        }
        Ok(faults)
    }

    /// The ports are of RoCE.
    pub fn try_paths(&self, pairs: &[[FlowEnd; 2]], trial: &PathTrial) -> Result<Vec<PairPaths>> {
        self.try_paths_within(pairs, trial, PATIENCE)
    }

    fn try_paths_within(
        &self,
        pairs: &[[FlowEnd; 2]],
        trial: &PathTrial,
        patience: Duration,
    ) -> Result<Vec<PairPaths>> {
        // The ranks of a large mesh start one after another, and a software device stops when its host does.
        let is_software = pairs.iter().flatten().any(|end| self.endpoint(*end).port.software);
        let patience = patience * if is_software { 3 } else { 1 } + Duration::from_millis(self.group.size().into());
        let mut order = Order::of_pairs(pairs);
        for (rank, own) in self.split(&mut order) {
            self.group.send(rank, &Request::TryPaths(own, *trial, patience))?;
        }
        paths::run(&self.rank, &self.group, &order, trial, patience)
    }

    /// Completes `order` for this rank, and sends each member its own.
    pub fn announce(&self, order: &mut Order) -> Result<()> {
        let mut cores = if self.group.is_mesh { self.share_cores(order) } else { self.place_client(order)? };
        order.cores = cores.remove(&0).unwrap_or_default();
        for (rank, mut own) in self.split(order) {
            own.cores = cores.remove(&rank).unwrap_or_default();
            // A rank that has gone shows in the first exchange, where a quorum can go on without it.
            let _ = self.group.send(rank, &Request::Run(own));
        }
        Ok(())
    }

    /// Gives `order` this rank's far ports, and makes the members' orders one by one, since they may be large.
    fn split<'a>(&'a self, order: &'a mut Order) -> impl Iterator<Item = (u32, Order)> + 'a {
        let mut places = BTreeMap::<u32, Vec<usize>>::new();
        for (place, flow) in order.flows.iter().enumerate() {
            for end in &flow.ends {
                places.entry(end.rank).or_default().push(place);
            }
        }
        order.far_ports = self.far_ports(0, &order.flows);
        let order = &*order;
        places.into_iter().filter(|(rank, _)| *rank > 0).map(move |(own_rank, places)| {
            let mut flows: Vec<_> = places.into_iter().map(|place| order.flows[place].clone()).collect();
            let used = Vec::from_iter(BTreeSet::from_iter(flows.iter().map(|flow| flow.case)));
            for flow in &mut flows {
                flow.case = used.partition_point(|case| *case < flow.case);
            }
            let cases = used.iter().filter_map(|case| order.cases.get(*case).cloned()).collect();
            let far_ports = self.far_ports(own_rank, &flows);
            (own_rank, Order { own_rank, cases, flows, far_ports, cores: CoreOrder::default(), ..*order })
        })
    }

    fn far_ports(&self, rank: u32, flows: &[Flow]) -> Vec<FarPort> {
        let mut ends = BTreeSet::new();
        for flow in flows {
            if let Some((role, _)) = flow.end_of(rank) {
                ends.extend(flow.far_ends(role));
            }
        }
        let far_port = |end: FlowEnd| FarPort {
            end,
            endpoint: self.endpoint(end).clone(),
            hostname: self.introduction(end.rank).map_or(String::new(), |far| far.hostname.clone()),
            shares_kernel: self.share_kernel(rank, end.rank),
        };
        ends.into_iter().map(far_port).collect()
    }

    /// The client takes its cores first, and keeps them between cases. A server on the same host avoids them.
    fn place_client(&self, order: &mut Order) -> Result<BTreeMap<u32, CoreOrder>> {
        let neighbours: Vec<u32> = (1..self.group.size()).filter(|rank| self.share_kernel(0, *rank)).collect();
        let mut busy: Vec<usize> = neighbours
            .iter()
            .filter_map(|rank| self.introduction(*rank))
            .flat_map(|far| far.listed_cpus.clone())
            .collect();
        let listed = order.cases[0].params.run.cpus.clone();
        let (mut chosen, mut polled) = (Vec::new(), Vec::new());
        for flows in order.flows.chunk_by(|a, b| a.is_background == b.is_background) {
            let mut needs = Vec::new();
            for flow in flows {
                let case = &order.cases[flow.case];
                let need =
                    CoreNeed { numa_node: self.endpoint(flow.ends[0]).port.numa_node, polls: case.polling_ends()[0] };
                needs.extend(std::iter::repeat_n(need, case.params.traffic.threads as usize));
            }
            let has_list = !listed.is_empty() && !flows[0].is_background;
            let list = has_list.then(|| Cores::new(Some(&listed), None)).transpose()?;
            let cores = self.rank.choose_cores(&needs, list, &busy)?;
            polled.extend(cores.iter().zip(needs).filter(|(_, need)| need.polls).map(|(core, _)| *core));
            busy.extend(&cores);
            chosen.extend(cores);
        }
        self.rank.release_cores(&polled);
        let list = if self.is_local { listed } else { Vec::new() };
        let mut orders = BTreeMap::new();
        for rank in neighbours {
            orders.insert(rank, CoreOrder::Free { taken: chosen.clone(), list: list.clone() });
        }
        orders.insert(0, CoreOrder::Chosen(chosen));
        Ok(orders)
    }

    /// Gives each rank's polling threads their places among all that have the same cores.
    fn share_cores(&self, order: &Order) -> BTreeMap<u32, CoreOrder> {
        let mut polling = BTreeMap::<u32, usize>::new();
        let mut served_rails = BTreeSet::new();
        for flow in &order.flows {
            let case = &order.cases[flow.case];
            for (end, mut polls) in flow.ends.iter().zip(case.polling_ends()) {
                polls &= flow.hop.is_none() || served_rails.insert((end.rank, flow.rail));
                *polling.entry(end.rank).or_default() += usize::from(polls) * case.params.traffic.threads as usize;
            }
        }
        let cores_of = |rank: u32| self.introduction(rank).map(|own| (&own.boot_id, &own.cpus));
        let mut totals = BTreeMap::new();
        let mut firsts = Vec::new();
        for (rank, threads) in polling {
            let total = totals.entry(cores_of(rank)).or_insert(0);
            firsts.push((rank, *total));
            *total += threads;
        }
        firsts
            .into_iter()
            .map(|(rank, first)| (rank, CoreOrder::Shared { first, of: totals[&cores_of(rank)] }))
            .collect()
    }
}
