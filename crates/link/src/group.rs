//! The ranks of a run, and their connections. Each member has one, to the leader.

use std::cell::{Cell, OnceCell};
use std::time::Duration;

use device::host::facts::hostname;
use engine::Cancellation;
use model::error::{Error, Kind, Reason, Result, failed};
use model::report::mesh::Member;

use crate::Request;
use crate::control::{Control, Message};

struct Contact {
    /// `None` for this rank itself, and for one that never came.
    control: Option<Control>,
    loss: OnceCell<Error>,
}

pub struct Group {
    /// By rank. A member has only the first.
    contacts: Vec<Contact>,
    is_leader: bool,
    /// A mesh goes on without a rank that is lost. Any other group ends with it.
    pub is_mesh: bool,
    pub timeout: Duration,
    /// The leader has ended the session, so a rank that leaves now is not lost.
    is_ending: Cell<bool>,
    /// For flows whose far end has no connection of its own.
    only_signals: Cancellation,
}

impl Group {
    /// `members` are those of rank 1 and up.
    pub fn led(members: Vec<Option<Control>>, is_mesh: bool, timeout: Duration) -> Self {
        let contacts = [None].into_iter().chain(members).map(|control| Contact { control, loss: OnceCell::new() });
        Self {
            contacts: contacts.collect(),
            is_leader: true,
            is_mesh,
            timeout,
            is_ending: Cell::new(false),
            only_signals: Cancellation::default(),
        }
    }

    pub fn joined(leader: Control, is_mesh: bool) -> Self {
        let timeout = leader.timeout();
        let contacts = vec![Contact { control: Some(leader), loss: OnceCell::new() }];
        Self {
            contacts,
            is_leader: false,
            is_mesh,
            timeout,
            is_ending: Cell::new(false),
            only_signals: Cancellation::default(),
        }
    }

    pub fn is_leader(&self) -> bool {
        self.is_leader
    }

    /// Only the leader knows it.
    pub fn size(&self) -> u32 {
        self.contacts.len() as u32
    }

    pub fn control(&self, rank: u32) -> Option<&Control> {
        self.contacts.get(rank as usize)?.control.as_ref()
    }

    pub fn controls(&self) -> impl Iterator<Item = &Control> {
        self.contacts.iter().filter_map(|contact| contact.control.as_ref())
    }

    /// What ends the waits of a flow to this rank.
    pub(crate) fn cancellation(&self, far_rank: u32) -> &Cancellation {
        self.control(if self.is_leader { far_rank } else { 0 }).map_or(&self.only_signals, Control::cancellation)
    }

    fn outlives_members(&self) -> bool {
        self.is_leader && self.is_mesh
    }

    /// Fails after a signal, and once a rank has gone that the group cannot do without.
    pub fn check(&self) -> Result<()> {
        if self.outlives_members() {
            return self.only_signals.check();
        }
        self.controls().try_for_each(|control| control.cancellation().check())
    }

    /// The first cause stands. A rank that got the same signal as this one is not lost.
    pub fn lose(&self, rank: u32, mut cause: Error) {
        if let Some(pause) = self.control(rank).and_then(Control::own_pause) {
            let pause = model::units::format_duration(Duration::from_millis(pause.as_millis() as u64));
            cause = failed!("it gave up on rank 0, which was stopped for {pause}; run again, or raise --timeout")
                .because(Reason::OfTheJob);
        }
        if cause.reason() != Some(Reason::Signal) || self.only_signals.check().is_ok() {
            let _ = self.contacts[rank as usize].loss.set(cause);
        }
    }

    /// Why a mesh has gone on without this rank.
    pub fn loss(&self, rank: u32) -> Option<&Error> {
        let contact = self.contacts.get(rank as usize)?;
        if self.outlives_members()
            && !self.is_ending.get()
            && let Some(cause) = contact.control.as_ref().and_then(|control| control.cancellation().cause())
        {
            self.lose(rank, cause);
        }
        contact.loss.get()
    }

    /// The same, as the fault of a flow that the rank is an end of.
    pub fn loss_as_fault(&self, rank: u32) -> Option<Error> {
        let cause = self.loss(rank)?;
        let hostname = if rank == 0 {
            Some(hostname())
        } else {
            self.control(rank).and_then(|control| control.peer_name().hostname.clone())
        };
        Some(
            failed!("{} was lost: {}", Member { rank, hostname, device: None }, cause.message())
                .because(Reason::RankLost),
        )
    }

    /// `None` for a rank that a mesh has lost, now or before.
    fn with<T>(&self, rank: u32, talk: impl FnOnce(&Control) -> Result<T>) -> Result<Option<T>> {
        let Contact { control: Some(control), loss } = &self.contacts[rank as usize] else { return Ok(None) };
        if loss.get().is_some() {
            return Ok(None);
        }
        match talk(control) {
            Err(cause) if self.outlives_members() && cause.kind() != Kind::Interrupted => {
                control.abort(cause.clone());
                self.lose(rank, cause);
                self.only_signals.check().map(|()| None)
            }
            answer => answer.map(Some),
        }
    }

    pub fn send(&self, rank: u32, message: &impl Message) -> Result<()> {
        self.with(rank, |control| {
            control.send(message).map_err(|error| control.cancellation().cause().unwrap_or(error))
        })
        .map(drop)
    }

    /// For a message that a rank should send soon.
    pub fn receive<T: Message>(&self, rank: u32) -> Result<Option<T>> {
        self.receive_while(rank, Patience::Short, &|| Ok(()))
    }

    pub(crate) fn receive_while<T: Message>(
        &self,
        rank: u32,
        patience: Patience,
        check: &dyn Fn() -> Result<()>,
    ) -> Result<Option<T>> {
        self.with(rank, |control| {
            let time_limit = match (patience, self.is_mesh, self.is_leader) {
                // A member waits for the slowest of all, whom the leader gives up on.
                (Patience::ForTheRun, ..) | (_, true, false) => None,
                // It may have to wait out a timeout or two on a rank that has gone.
                (_, true, true) => Some(control.reply_timeout().saturating_mul(3)),
                (_, false, _) => Some(control.reply_timeout()),
            };
            control.receive_while(time_limit, check)
        })
    }

    fn note_losses(&self) {
        for rank in 1..self.size() {
            self.loss(rank);
        }
        self.is_ending.set(true);
    }

    /// Reaches those too that could not take part, and have waited so as not to end the job.
    pub fn dismiss(&self) {
        self.note_losses();
        for control in self.controls() {
            let _ = control.send(&Request::Bye);
        }
    }

    /// Ends the session, and returns the cause that all ranks report.
    pub fn fail(&self, error: Error) -> Error {
        self.note_losses();
        if self.contacts.len() <= 2 && !self.outlives_members() {
            return self.controls().fold(error, |error, control| control.fail(error));
        }
        for control in self.controls() {
            control.abort(error.clone());
        }
        error
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Patience {
    Short,
    /// The message comes when the rank's traffic has ended, which its own watchdog bounds.
    ForTheRun,
}
