//! Trying the paths of a step's ports.

use model::error::Result;
use model::plan::acceptance::PathTrial;
use model::stats::paths::PairPaths;

use super::session::Session;
use crate::{RailPorts, Route};

impl Session {
    /// A route that has no ports counts as one rail.
    pub fn try_paths(&mut self, routes: &[Route], trial: &PathTrial) -> Result<Vec<Option<PairPaths>>> {
        let mut rails = Vec::new();
        for pairing in self.pair(routes)? {
            let has_paths = |rail: &RailPorts| rail.endpoints.iter().all(|end| end.chooses_its_paths());
            match pairing {
                Ok(pairing) => rails.extend(pairing.rails.iter().map(|rail| Some(rail.clone()).filter(has_paths))),
                Err(_) => rails.push(None),
            }
        }
        let pairs = Vec::from_iter(rails.iter().flatten().map(|rail| [rail.ends[0], rail.ends[1]]));
        if pairs.is_empty() {
            return Ok(vec![None; rails.len()]);
        }
        let mut found = self.leader.try_paths(&pairs, trial).map_err(|error| self.fail(error))?.into_iter();
        Ok(rails.iter().map(|rail| rail.as_ref().and_then(|_| found.next())).collect())
    }
}
