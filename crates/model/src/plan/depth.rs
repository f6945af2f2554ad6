//! A depth that the user left open must not pass for the link's limit.

use super::{Case, Scenario};
use crate::report::{Outcome, Throughput, Warning, WarningCode};
use crate::stats::Latency;

pub const USUAL_DEPTH: u32 = 128;
const GROWTH: u32 = 4;
/// The most that common cards allow.
const DEEPEST: u32 = 1 << 15;
/// The depth is the limit where this share of it is on the wire, and not waiting in a queue.
const SHARE_ON_THE_WIRE: f64 = 0.8;
const SMALL_MESSAGE_BYTES: u64 = 4096;
const SHALLOW_QUEUE: u64 = 64;
/// A shorter run may never have had to wait for its queue.
const FEWEST_FILLS: f64 = 4.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DepthChoice {
    #[default]
    Given,
    /// A closed loop's latency is that of its depth, so it stays, and the result says if it was the limit.
    Usual,
    /// The case runs again, deeper, for as long as its depth is the limit.
    Growing,
}

impl Case {
    /// `None` where the depth must stay.
    pub fn deepened(&self) -> Option<Self> {
        let mut deeper = self.clone();
        deeper.params.traffic.depth *= GROWTH;
        (self.depth_choice == DepthChoice::Growing && deeper.params.traffic.depth <= DEEPEST).then_some(deeper)
    }
}

impl Outcome {
    /// By Little's law, the rate times the shortest latency is what is on the wire.
    pub fn is_bound_by_depth(&self) -> bool {
        let traffic = &self.params.traffic;
        // The shortest latency is that of the first message to be timed, which must not have a full queue before it.
        let first_timed = u64::from(traffic.signal_every.unwrap_or(1).max(traffic.post_list));
        // A small message may complete while the rest of a shallow queue is still being posted.
        let sparse = if traffic.size_bytes < SMALL_MESSAGE_BYTES { self.details.sample_every } else { None };
        let first_timed = first_timed.max(sparse.unwrap_or(1).min(SHALLOW_QUEUE));
        let is_stream = self.scenario == Scenario::Bw || self.scenario.is_open_loop();
        if !is_stream || !self.is_ok() || !traffic.transport.is_reliable() || u64::from(traffic.depth) < 2 * first_timed
        {
            return false;
        }
        let senders = self.params.senders() / self.params.data_path.rails.unwrap_or(1).max(1);
        let in_flight = f64::from(traffic.depth) * f64::from(traffic.qps) * f64::from(senders);
        let is_bound = |flow: Throughput, latency: Option<&Latency>| {
            // An open loop's own latency includes the wait to be posted.
            let latency = self.load.as_ref().and_then(|load| load.post_to_completion.as_ref()).or(latency);
            let shortest_ns = latency.and_then(|latency| latency.min_ns).unwrap_or(0);
            let on_the_wire = flow.messages_per_sec.unwrap_or(0.0) * shortest_ns as f64 / 1e9;
            on_the_wire >= SHARE_ON_THE_WIRE * in_flight
                && flow.messages.unwrap_or(0) as f64 >= FEWEST_FILLS * in_flight
        };
        if self.rails.is_empty() {
            return is_bound(self.flow, self.latency.as_ref());
        }
        self.rails.iter().any(|rail| is_bound(rail.flow, rail.latency.as_ref()))
    }

    /// The end of such a burst waits a round trip for room in the queue.
    pub fn has_bursts_beyond_its_depth(&self) -> bool {
        let traffic = &self.params.traffic;
        self.is_ok() && self.params.load.burst.is_some_and(|burst| burst > traffic.depth.saturating_mul(traffic.qps))
    }

    /// For a result that rests on the peak of `flood`.
    pub fn take_depth_warning_from(&mut self, flood: &Self) {
        let is_it = |warning: &&Warning| warning.code == WarningCode::DepthBound;
        if !self.warnings.iter().any(|own| is_it(&own)) {
            self.warnings.extend(flood.warnings.iter().find(is_it).cloned());
        }
    }

    /// For one that is bound by its depth: enough to fill its line, or else a step towards that.
    pub fn ample_depth(&self) -> u32 {
        let share = self.flow.gbits_per_sec.and_then(|gbits| self.share_of_line(gbits)).unwrap_or(1.0);
        let depth = f64::from(self.params.traffic.depth) * (1.25 / share).max(GROWTH.into());
        (depth as u32).min(DEEPEST).next_power_of_two()
    }
}
