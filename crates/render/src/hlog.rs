//! A report as an HdrHistogram log.

use std::time::{Duration, UNIX_EPOCH};

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use model::error::{Result, failed};
use model::report::Report;

/// The library writes neither the version nor the legend, which the Java tools expect.
const VERSION: &str = "[Histogram log format version 1.3]";
const LEGEND: &str = "\"StartTimestamp\",\"Interval_Length\",\"Interval_Max\",\"Interval_Compressed_Histogram\"\n";
const NANOS_PER_MILLI: f64 = 1e6;

/// One tagged line for each histogram, laid end to end in time, with a result's rails beside it. Values are nanoseconds.
pub fn write(report: &Report) -> Result<String> {
    write_log(report).map_err(|error| failed!("cannot write the histogram log: {error}"))
}

fn write_log(report: &Report) -> Result<String, Box<dyn std::error::Error>> {
    let mut serializer = V2DeflateSerializer::new();
    let mut log = Vec::new();
    let mut header = IntervalLogWriterBuilder::new();
    header
        .add_comment(VERSION)
        .with_start_time(humantime::parse_rfc3339_weak(&report.started_at).unwrap_or(UNIX_EPOCH));
    let mut writer = header.begin_log_with(&mut log, &mut serializer)?;
    if let Some(caveat) = report.caveat() {
        writer.write_comment(caveat)?;
    }
    log.extend(LEGEND.as_bytes());

    let mut writer = IntervalLogWriterBuilder::new()
        .with_max_value_divisor(NANOS_PER_MILLI)
        .begin_log_with(&mut log, &mut serializer)?;
    let mut start = Duration::ZERO;
    for outcome in report.results.iter().filter(|outcome| outcome.is_ok()) {
        let Some(histogram) = outcome.latency.as_ref().and_then(|latency| latency.decode()) else { continue };
        let name = outcome.name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let tag = format!("{name}_{}B_case{}_run{}", outcome.params.traffic.size_bytes, outcome.case, outcome.repeat);
        let elapsed = Duration::from_nanos(outcome.flow.elapsed_ns.unwrap_or(0));
        writer.write_histogram(&histogram, start, elapsed, Tag::new(&tag))?;
        for (place, rail) in outcome.rails.iter().enumerate() {
            if let Some(histogram) = rail.latency.as_ref().and_then(|latency| latency.decode()) {
                writer.write_histogram(&histogram, start, elapsed, Tag::new(&format!("{tag}_rail{place}")))?;
            }
        }
        start = start.saturating_add(elapsed);
    }
    // It would name the divisor again, below the legend.
    let text = String::from_utf8(log)?;
    Ok(text.split_inclusive('\n').filter(|line| !line.starts_with("#[MaxValueDivisor")).collect())
}
