//! A soak's row for each interval. In a mesh, one row stands for all of an interval's flows.

use model::hardware::CounterKind;
use model::plan::Metric;
use model::report::mesh::Member;
use model::report::{IntervalEnd, IntervalRecord, Status};
use model::stats::Latency;
use model::units::{format_gbits, format_nanos, format_rate, format_size, join, printable};

fn line(cells: [&str; 6], remark: &str) -> String {
    let [time, bandwidth, messages, p50, p99, max] = cells;
    format!("{time:<20}  {bandwidth:>12}  {messages:>9}  {p50:>8}  {p99:>8}  {max:>8}  {remark}").trim_end().to_owned()
        + "\n"
}

/// `distinction` tells the case from others of its name and size.
pub fn headings(records: &[IntervalRecord], distinction: &str) -> String {
    let Some(first) = records.first() else { return String::new() };
    let flows = if records.len() > 1 {
        format!(": the sum of {} flows, and the worst latency", records.len())
    } else {
        String::new()
    };
    let title = printable(&format!("{}, {}{distinction}{flows}", first.name, format_size(first.size_bytes)));
    let [rate, count] = if first.collective.is_some() { ["busbw", "rounds"] } else { ["bandwidth", "messages"] };
    format!("\n{title}\n{}", line(["ended (UTC)", rate, count, "p50", "p99", "max"], ""))
}

pub fn row(records: &[IntervalRecord]) -> String {
    let sum = |figure: fn(&IntervalRecord) -> Option<f64>| records.iter().filter_map(figure).reduce(|a, b| a + b);
    let worst = |figure: fn(&Latency) -> Option<u64>| {
        records
            .iter()
            .filter_map(|record| figure(record.latency.as_ref()?))
            .max()
            .map(|nanos| format_nanos(nanos as f64))
    };
    let cells = [
        records.first().and_then(|record| Some(format!("{}Z", record.ended_at.get(..19)?))),
        match records.first().and_then(|record| record.collective.as_ref()) {
            Some(collective) => collective.busbw_gbytes_per_sec.map(|busbw| Metric::BusbwGbytesPerSec.format(busbw)),
            None => sum(|record| record.flow.gbits_per_sec).map(format_gbits),
        },
        sum(|record| record.flow.messages_per_sec).map(format_rate),
        worst(|latency| latency.p50_ns),
        worst(|latency| latency.p99_ns),
        worst(|latency| latency.max_ns),
    ];
    let mut remarks: Vec<_> = records.iter().filter_map(|record| Some((record, remark(record)?))).collect();
    remarks.sort_by_key(|(record, _)| record.status == Status::Ok);
    let remark = remarks.first().map(|(record, remark)| match (flow_name(record), remarks.len() - 1) {
        (None, _) => remark.clone(),
        (Some(name), 0) => format!("{name}: {remark}"),
        (Some(name), others) => format!("{name} (and {others} more): {remark}"),
    });
    line(cells.each_ref().map(|cell| cell.as_deref().unwrap_or("-")), &printable(&remark.unwrap_or_default()))
}

fn flow_name(record: &IntervalRecord) -> Option<String> {
    let member = |end: &IntervalEnd| {
        Some(Member { rank: end.rank?, hostname: end.hostname.clone(), device: end.device.clone() })
    };
    Some(format!("{} to {}", member(&record.client)?, member(&record.server)?))
}

fn remark(record: &IntervalRecord) -> Option<String> {
    if let Some(error) = &record.error {
        return Some(format!("{}: {error}", record.status));
    }
    let stalls = record.longest_stall_ns.map(|nanos| format!("stalled for {}", format_nanos(nanos as f64)));
    let place = match record.receivers.iter().max_by_key(|each| each.lost_messages) {
        Some(worst) if record.receivers.len() > 1 => format!(" at {}", worst.name()),
        _ => String::new(),
    };
    let lost = record.lost_messages.filter(|lost| *lost > 0).map(|lost| format!("{lost} lost{place}"));
    let lags = record.rails.iter().filter(|rail| rail.lags).map(|rail| format!("{} lags", rail.name()));
    let lags = lags.chain(record.collective.iter().flat_map(|collective| &collective.slowest).map(ToString::to_string));
    let raised = record.counters.iter().flat_map(|(role, counters)| {
        let kinds = [CounterKind::Retransmits, CounterKind::LinkErrors].into_iter();
        kinds.flat_map(|kind| kind.raised(counters)).map(move |rise| format!("{role} {rise}"))
    });
    Some(join(stalls.into_iter().chain(lost).chain(lags).chain(raised), ", ")).filter(|remark| !remark.is_empty())
}
