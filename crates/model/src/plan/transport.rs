//! What each transport and multicast need of a case, and of a port.

use super::{Case, Params, Scenario, TrafficParams};
use crate::error::{Result, require};
use crate::hardware::{LinkLayer, Port, Transport};
use crate::units::join;
use crate::words::Term;

/// Refuses what no device could run.
pub(super) fn check(case: &Case) -> Result<()> {
    let params = &case.params;
    let TrafficParams { transport, multicast, depth, .. } = params.traffic;
    for op in params.parts().into_iter().map(|part| part.op) {
        let carried = join(transport.verbs(), ", ");
        let remedy = if transport == Transport::Srd { "" } else { "; use -c rc, or srd on EFA" };
        require!(transport.carries(op), "the {transport} transport cannot carry {op}, only {carried}{remedy}");
    }
    require!(
        !*params.path.rdma_cm || transport == Transport::Rc || multicast,
        [Term::RdmaCm, " connects rc only; leave it out for {transport}"]
    );
    require!(!multicast || transport == Transport::Ud, "--multicast is for ud, and not for {transport}; leave out -c");
    require!(
        transport != Transport::Srd || !case.is_ping_pong() || depth == 1,
        ["srd delivers in any order, so an answer could not be matched to its message; leave out ", Term::Depth]
    );
    Ok(())
}

/// `owner` names the port.
pub(super) fn check_port(case: &Case, port: &Port, owner: &str) -> Result<()> {
    let TrafficParams { transport, multicast, .. } = case.params.traffic;
    let all = port.limits.provider.transports();
    require!(
        all.contains(&transport) || !case.scenario.is_workload(),
        "{} runs on rc, which {owner} lacks; it can run lat, bw, load and capacity",
        case.scenario
    );
    require!(all.contains(&transport), "{owner} has no {transport} transport; give -c one of {}", join(all, ", "));
    if multicast {
        require!(port.limits.max_multicast_groups > 0, "{owner} has no multicast; leave out --multicast");
        require!(
            port.link_layer != LinkLayer::Infiniband || *case.params.path.rdma_cm,
            "{owner} is InfiniBand, where a group is joined through rdma_cm; leave out --rdma-cm=false"
        );
    }
    Ok(())
}

impl Case {
    /// `usual` is the ports' own, which a case takes unless it was given one.
    pub fn with_usual_transport(&self, usual: Transport) -> Self {
        let mut case = self.clone();
        if self.transport_is_default && !self.scenario.is_workload() {
            case.params.traffic.transport = usual;
        }
        case
    }

    /// A client may then have several servers.
    pub fn is_for_many_receivers(&self) -> bool {
        let Params { traffic, run, .. } = &self.params;
        traffic.multicast && self.scenario != Scenario::Lat && !run.bidirectional && !run.reversed
    }
}
