//! A group of ranks, and what each of them does for its ends of a step's flows.
//!
//! Rank 0 leads: it holds the plan, orders each step, and gets all that was measured. A client and its server are a
//! group of two. Nothing here judges or prints.

mod case_port;
pub mod control;
mod cores;
mod demand;
pub mod figures;
mod flow;
mod group;
mod leader;
mod limits;
mod measured;
mod member;
pub mod monitor;
mod own_settings;
mod paths;
mod probe;
mod qp_link;
mod rank;
mod team;
pub mod transfer;
mod words;
pub mod workload;

pub use self::case_port::{CasePort, with_evidence};
pub use self::cores::CoreOrder;
pub use self::demand::Demand;
pub use self::flow::{FarPort, Flow, FlowEnd, Order};
pub use self::group::Group;
pub use self::leader::Leader;
pub use self::limits::ServerLimits;
pub use self::measured::{EndMeasurement, EndSummary, FlowMeasurement, ThreadMeasurement};
pub use self::member::{Introduction, Request, Seen, Told, follow};
pub use self::own_settings::OwnSettings;
pub use self::qp_link::{Connection, JOIN_DELAY, path_between};
pub use self::rank::{OpenPort, Rank, RankConfig};
pub use self::workload::FileStore;
