//! A collective's case in a mesh, as one job of all the ranks.

use model::error::{Kind, Result, usage};
use model::notes;
use model::plan::collective::CollectiveOp;
use model::plan::topology::Topology;
use model::plan::{Case, Soak};
use model::report::Outcome;
use model::units::printable;

use crate::{Driver, RankFacts, Results, Route, Step};

pub struct Ring {
    /// In the order in which data passes.
    ranks: Vec<u32>,
    tolerance: Option<f64>,
}

impl Ring {
    /// Without a topology, it follows the ranks' numbers.
    pub fn new(facts: &[RankFacts], topology: Option<&Topology>, tolerance: Option<f64>) -> Result<Self> {
        let name = |rank: &u32| facts[*rank as usize].member.hostname.as_deref().unwrap_or_default();
        let mut ranks = Vec::from_iter(0..facts.len() as u32);
        if let Some(topology) = topology {
            let names = facts.iter().filter_map(|facts| facts.member.hostname.as_deref());
            topology.check_hosts(names).map_err(|reason| usage!("the --topology file {}", printable(&reason)))?;
            ranks.sort_by_cached_key(|rank| topology.place_of(name(rank)));
        }
        if let Some(pair) = ranks.windows(2).find(|pair| !name(&pair[0]).is_empty() && name(&pair[0]) == name(&pair[1]))
        {
            notes::note(&format!(
                "note: ranks {} and {} are on one host, and a collective takes each rank for a host of its own",
                pair[0], pair[1]
            ));
        }
        Ok(Self { ranks, tolerance })
    }

    fn job(&self, op: CollectiveOp, case: &Case) -> (Route, Case) {
        let mut case = Case { tolerance: self.tolerance, ..case.clone() };
        case.params.collective.ranks = Some(self.ranks.len() as u32);
        (Route::of_collective(op, &self.ranks), case)
    }

    /// The case as it will take effect. The inner error says that it cannot run, and the outer that none can.
    pub fn resolve(&self, driver: &mut Driver, op: CollectiveOp, case: &Case) -> Result<Result<Case>> {
        let (route, case) = self.job(op, case);
        let pairing = driver.executor.pair(&[route])?.remove(0)?;
        Ok(driver.executor.resolve(&pairing, &case).map(|resolved| resolved.case))
    }

    /// The error says that no further step can run.
    pub fn run(&self, driver: &mut Driver, op: CollectiveOp, case: &Case, soak: Option<Soak>) -> (Outcome, Result<()>) {
        let (route, case) = self.job(op, case);
        let Results { mut outcomes, cause } = driver.run(&Step { soak, ..Step::of(case, [route]) });
        let outcome = outcomes.remove(0);
        // Every later size would need the same hops.
        let fault = outcome.cause.clone().filter(|cause| cause.kind() != Kind::Unsupported);
        (outcome, cause.or(fault).map_or(Ok(()), Err))
    }
}
