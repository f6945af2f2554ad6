//! Going on when a rail fails. A rail that has failed stays out for the rest of the session.

use device::{DataPath, Device};
use model::error::{Error, Kind, Result, failed};
use model::report::{Outcome, Rail, Status, WarningKind};
use model::units::join;

use super::Harness;
use crate::control::messages::{RailFaults, Ready};

impl<P: DataPath> Harness<'_, P> {
    /// With rails, an error of one port stops that port's threads and no others. Any other is returned.
    pub fn confine(&self, port: usize, error: Error) -> Result<()> {
        let ends_all = matches!(error.kind(), Kind::Interrupted | Kind::Usage);
        if self.end.rails.is_none() || ends_all || self.control().cancellation().cause().is_some() {
            return Err(error);
        }
        // A port that has gone down explains whatever failed on it.
        let error =
            self.devices[port].check_health().err().unwrap_or_else(|| self.with_evidence(error, port..port + 1));
        let _ = self.end.port_states[port].fault.set(error.on(self.control().own_name()));
        Ok(())
    }

    /// A barrier, after which both ends hold the same rails to have failed. Fails if all have.
    pub fn agree_on_faults(&self) -> Result<()> {
        if self.end.rails.is_none() {
            return self.end.exchange_with_each(Ok(Ready)).map(drop);
        }
        let states = &self.end.port_states;
        let ours: Vec<_> = states.iter().map(|state| state.fault.get().cloned()).collect();
        let RailFaults(theirs) = self.control().exchange(Ok(RailFaults(ours.clone())))?;
        for (port, ours) in ours.into_iter().enumerate() {
            let theirs = theirs.get(port).cloned().flatten().map(Error::received_from_peer);
            let cause = match self.end.client_first(ours, theirs) {
                [Some(client), Some(server)] if client != server => failed!("{client}; and {server}"),
                [Some(only), _] | [_, Some(only)] => only,
                [None, None] => continue,
            };
            self.set_agreed_fault(port, cause);
        }
        self.check_a_rail_is_left()
    }

    /// For a fault that the peer is known to have too.
    pub fn set_agreed_fault(&self, port: usize, cause: Error) {
        let state = &self.end.port_states[port];
        let _ = state.fault.set(state.agreed_fault.get_or_init(|| cause).clone());
    }

    pub fn check_a_rail_is_left(&self) -> Result<()> {
        match (0..self.devices.len()).map(|port| self.fault(port)).collect::<Option<Vec<_>>>() {
            Some(faults) => {
                let names = join(self.end.ports.iter().map(|endpoint| endpoint.port.name()), ", ");
                Err(failed!("every rail has failed ({names}). Of the first: {}", faults[0]))
            }
            None => Ok(()),
        }
    }

    /// Why a rail has failed, once both ends know it.
    pub fn fault(&self, port: usize) -> Option<&Error> {
        self.end.port_states[port].agreed_fault.get()
    }

    /// `outcome` is of this port alone.
    pub fn rail(&self, port: usize, outcome: Outcome) -> Rail {
        let names = self.end.client_first(self.end.ports[port].port.name(), self.end.peer().ports[port].port.name());
        match self.fault(port) {
            Some(fault) => Rail::of(names, outcome.cut_short(Status::Failed, fault)),
            None => Rail::of(names, outcome),
        }
    }

    pub(super) fn add_absent_rails(&self, outcome: &mut Outcome) {
        let Some(unpaired) = &self.end.rails else { return };
        outcome.rails.extend(unpaired.absent.iter().map(Rail::from));
        if !unpaired.left_out.is_empty() {
            outcome.warn(WarningKind::PortsLeftOut(unpaired.left_out.join(", ")));
        }
    }

    pub(super) fn judge_rails(&self, outcome: &mut Outcome) {
        self.add_absent_rails(outcome);
        if self.end.rails.is_some() {
            judge::rails::judge(outcome);
        }
    }
}
