//! The highest bandwidth that a run can be shown to have reached.

use super::Outcome;

impl Outcome {
    /// perftest gives no peak for a longer run.
    pub const MOST_ITERS_FOR_PEAK: u64 = 20_000;

    /// perftest's `BW peak`, for the intervals of so many `senders`.
    ///
    /// It is the best stretch of the run. Completions come in batches, and late after a preemption, so a stretch
    /// counts only the messages that must have been both posted and carried within it.
    pub fn peak_gbits(&self, senders: u32) -> Option<f64> {
        let Self { intervals, params, flow, details, .. } = self;
        if params.length.iters.is_none_or(|iters| iters > Self::MOST_ITERS_FOR_PEAK) {
            return None;
        }
        let queues = u64::from(params.traffic.qps) * u64::from(senders);
        // On UC and UD it is the receiver that counts.
        let receives = params.queues.recv_depth.filter(|_| !params.traffic.transport.is_reliable());
        let in_flight = u64::from(params.traffic.depth.max(receives.unwrap_or(0))) * queues;
        // The clock is read only for a message that is timed.
        let untimed = (details.sample_every.unwrap_or(1) - 1) * queues;
        let best_from = |first: usize| {
            let unsure = untimed + if first == 0 { 0 } else { in_flight };
            let stretches = intervals[first..].iter().scan((0, 0), |(messages, nanos), bin| {
                (*messages, *nanos) = (*messages + bin.messages, *nanos + bin.elapsed_ns);
                Some(
                    u64::saturating_sub(*messages, unsure) as f64 * params.traffic.size_bytes as f64 * 8.0
                        / (*nanos).max(1) as f64,
                )
            });
            stretches.fold(0.0, f64::max)
        };
        Some((0..intervals.len()).map(best_from).fold(flow.gbits_per_sec.unwrap_or(0.0), f64::max))
    }
}
