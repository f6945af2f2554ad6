//! Every message of control protocol 1. `docs/protocol.md` says when each is sent.
//!
//! A frame does not say which message it holds: both ends know that from their place in the
//! conversation. The JSON of a released message never changes, but for added keys with defaults.

mod case;
mod mesh;
mod session;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::case::*;
pub use self::mesh::*;
pub use self::session::*;

/// Only the types listed below can be sent or received.
pub trait Message: Serialize + DeserializeOwned {
    const KIND: MessageKind;
}

macro_rules! messages {
    ($($name:ident $(<$details:ident>)?),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum MessageKind {
            $($name,)*
        }

        #[cfg(test)]
        const ALL: &[MessageKind] = &[$(MessageKind::$name,)*];

        $(impl $(<$details: Serialize + DeserializeOwned>)? Message for $name $(<$details>)? {
            const KIND: MessageKind = MessageKind::$name;
        })*
    };
}

messages! {
    Greeting, Hello, PortOffer, PortChoice, ProbeTarget, UnusablePorts, Introduction, Request,
    Ready, PollingCores, PollingCore, TargetMemory, RemoteBuffers, QpOffer, GroupOffer, PostedCounts, RailFaults, TransferSummary,
    WorkloadSummary<Details>, CopyCheck, NextCycle, RestartedQp, ReplicaCount, ReplicaRounds, PartialResult,
    RankHello, MeshCommand, FlowResults, RailPairs, FlowReadings,
}

#[test]
fn the_protocol_page_describes_every_message() {
    let page = std::fs::read_to_string(format!("{}/docs/protocol.md", testing::REPO)).unwrap();
    for kind in ALL {
        assert!(page.contains(&format!("\n| `{kind:?}` |")), "docs/protocol.md has no row for {kind:?}");
    }
}
