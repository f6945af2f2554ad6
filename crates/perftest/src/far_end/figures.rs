//! A size's figures, from what this end saw and the row that perftest tells. All else of the far end stays null.

use link::figures::{describe_offered, describe_traffic};
use link::workload::harness::Harness;
use model::error::{Result, failed};
use model::notes;
use model::plan::Role;
use model::report::{Direction, Outcome, Throughput, WarningKind};
use model::units::Length;

use super::messages::BandwidthRow;
use super::passes::Measured;
use super::session::PerftestCase;

impl PerftestCase<'_> {
    /// Returns the row of what this end sent.
    pub fn describe_own(&self, role: Role, measured: Measured, outcome: &mut Outcome) -> Result<BandwidthRow> {
        let Measured { sent, samples_ns, received, arrivals, lost, .. } = measured;
        let plan = &self.plan;
        let run = &self.session.run;
        let size_bytes = plan.params.traffic.size_bytes;
        outcome.set_gpus(self.connected.gpu_facts());
        outcome.details.footprint.extend(self.connected.worker.footprint.map(|own| (role, own)));
        let Some(traffic) = arrivals.as_ref().or(sent.as_ref()) else {
            return Ok(BandwidthRow::default());
        };
        if traffic.counts.messages == 0 {
            return Err(failed!("no message completed before perftest's -D was up; raise -D, or lower -Q"));
        }
        describe_traffic(traffic, outcome);
        outcome.details.received =
            plan.receives().then(|| if sent.is_some() { received } else { traffic.counts.messages });
        outcome.lost_messages =
            lost.filter(|_| sent.is_none()).or((plan.ping_pong && !plan.is_reliable()).then_some(0));
        if let Some(lost @ 1..) = lost {
            outcome.warn(WarningKind::Loss { lost, sent: run.iters * u64::from(run.qps) });
        }
        if outcome.lost_messages.is_none() && !plan.is_reliable() {
            outcome.warn(WarningKind::LossUntold);
        }
        if self.connected.worker.may_reorder_writes {
            outcome.warn(WarningKind::WriteOrder);
        }
        if let Some(sent) = &sent {
            describe_offered(sent, outcome);
            let details = &mut outcome.details;
            details.posted = Some(sent.counts.posted);
            details.completions = Some(sent.counts.completions);
            details.empty_polls = Some(sent.counts.empty_polls);
            details.timestamps = sent.timestamps;
            details.samples_ns = samples_ns;
            details.sample_every = plan.sampled_every();
        }
        let in_unit = |gbits: f64| gbits * BandwidthRow::unit(true) / BandwidthRow::unit(run.in_gbits);
        Ok(BandwidthRow {
            size_bytes,
            messages: traffic.counts.messages,
            peak: in_unit(outcome.peak_gbits(1).unwrap_or(0.0)),
            average: in_unit(outcome.flow.gbits_per_sec.unwrap_or(0.0)),
            millions_per_sec: outcome.flow.messages_per_sec.unwrap_or(0.0) / 1e6,
        })
    }

    /// What perftest sent, with its peak in Gbit/s.
    fn flow_of(&self, row: BandwidthRow) -> Result<(Throughput, Option<f64>)> {
        let run = &self.session.run;
        let size_bytes = self.plan.params.traffic.size_bytes;
        let (elapsed_ns, in_gbits) = row.check()?;
        let counted = run.iters * u64::from(run.qps);
        if row.size_bytes != size_bytes {
            return Err(failed!("perftest sent messages of {} bytes, and not {size_bytes}", row.size_bytes));
        } else if !run.is_timed() && row.messages != counted {
            return Err(failed!("perftest sent {} messages, and not {counted}", row.messages));
        } else if in_gbits != run.in_gbits && run.bidirectional {
            return Err(failed!("only one end has --report_gbits, so perftest has added figures of two units"));
        } else if in_gbits != run.in_gbits {
            notes::note("note: only one end has --report_gbits; the figures here are in this end's unit");
        }
        let peak = Some(row.peak * BandwidthRow::unit(in_gbits) / BandwidthRow::unit(true))
            .filter(|peak| peak.is_normal() && *peak > 0.0);
        Ok((Throughput::new(row.messages, row.messages.saturating_mul(size_bytes), elapsed_ns), peak))
    }

    /// perftest has no warm-up, and sends this end's as part of its count. Its rate stands for the measured messages.
    fn of_measured_count(&self, flow: Throughput) -> Throughput {
        let params = self.plan.params;
        match (params.length(), flow.messages_per_sec) {
            (Length::Count(each), Some(rate)) if rate > 0.0 && params.warmup() != Length::Count(0) => {
                let counted = each * u64::from(params.traffic.qps);
                // What was lost must not count.
                let messages = if self.plan.is_reliable() { counted } else { counted.min(flow.messages.unwrap_or(0)) };
                let elapsed_ns = (messages as f64 / rate * 1e9).round() as u64;
                Throughput::new(messages, messages.saturating_mul(params.traffic.size_bytes), elapsed_ns)
            }
            _ => flow,
        }
    }

    pub fn describe_peer(&self, harness: &Harness, row: Option<BandwidthRow>, outcome: &mut Outcome) -> Result<()> {
        let role = harness.end.role;
        let size_bytes = self.plan.params.traffic.size_bytes;
        let gpu = &mut outcome.params.gpu;
        *if role == Role::Client { &mut gpu.server_gpu } else { &mut gpu.gpu } = None;
        let told = row.map(|row| self.flow_of(row)).transpose()?;
        if !self.session.run.bidirectional {
            if let Some((flow, peak)) = told {
                (outcome.flow, outcome.details.peak_gbits_per_sec) = (flow, peak);
            }
            let measured = self.of_measured_count(outcome.flow);
            if !self.plan.initiates && measured != outcome.flow {
                outcome.flow = measured;
                // They have the warm-up too.
                outcome.intervals.clear();
            }
            if told.is_some() && !self.plan.is_reliable() {
                outcome.warn(WarningKind::LossUntold);
            }
            return Ok(());
        }
        let ours = outcome.flow;
        let arrived = outcome.details.received.unwrap_or(0);
        let seen = Throughput::new(arrived, arrived.saturating_mul(size_bytes), ours.elapsed_ns.unwrap_or(0));
        let (theirs, their_peak) = told.unwrap_or((seen, None));
        let theirs = self.of_measured_count(theirs);
        outcome.details.peak_gbits_per_sec = outcome.peak_gbits(1).map(|own| own + their_peak.unwrap_or(0.0));
        let own = Direction { from: role, flow: ours, latency: outcome.latency.clone() };
        outcome.details.directions =
            harness.end.client_first(own, Direction { from: role.other(), flow: theirs, latency: None }).into();
        // The two rates are added, so that both ends print one figure.
        let messages = ours.messages.unwrap_or(0).saturating_add(theirs.messages.unwrap_or(0));
        let per_sec = ours.messages_per_sec.unwrap_or(0.0) + theirs.messages_per_sec.unwrap_or(0.0);
        let elapsed_ns = (messages as f64 / per_sec * 1e9).round() as u64;
        outcome.flow = Throughput::new(messages, messages.saturating_mul(size_bytes), elapsed_ns);
        // They are of one direction alone.
        outcome.intervals.clear();
        Ok(())
    }
}
