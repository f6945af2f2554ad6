//! Finding perftest's results in a log: its tables, its JSON (valid or not), and its bare numbers.

use std::collections::HashMap;

/// A line, from 1, and what is wrong there.
pub type LogError = (usize, String);

/// One result. Keys are those of perftest's JSON, in lower case and without `_`.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub line: usize,
    pub fields: HashMap<String, String>,
}

/// The key under which a table's unit of bandwidth, and a bare number, are kept.
pub const UNIT: &str = "unit";
pub const BARE: &str = "bare";

/// As printed above a table, without spaces.
const LABELS: [&str; 14] = [
    "device",
    "numberofqps",
    "connectiontype",
    "usingsrq",
    "pcierelaxorder",
    "txdepth",
    "rxdepth",
    "postlist",
    "cqmoderation",
    "mtu",
    "linktype",
    "maxinlinedata",
    "outstandreads",
    "rdmacmqps",
];
const BANDWIDTH: &[&str] = &["msgsize", "niterations", "bwpeak", "bwaverage", "msgrate"];
const TIMED_LATENCY: &[&str] = &["msgsize", "niterations", "tavg", "tpsaverage"];
const LATENCY: &[&str] =
    &["msgsize", "niterations", "tmin", "tmax", "ttypical", "tavg", "tstdev", "percentile99", "percentile99.9"];

fn squeeze(text: &str) -> String {
    text.chars().filter(|c| !c.is_whitespace() && !['_', '"'].contains(c)).flat_map(char::to_lowercase).collect()
}

fn without_colours(line: &str) -> String {
    let mut parts = line.split("\x1b[");
    let first = parts.next().unwrap_or_default();
    [first]
        .into_iter()
        .chain(parts.map(|part| part.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, rest)| rest)))
        .collect()
}

/// Takes the JSON objects out of `text`, and leaves their line ends.
fn take_objects(text: &str) -> Result<(Vec<Record>, String), LogError> {
    let mut records = Vec::new();
    let mut rest = String::new();
    let mut taken = 0;
    let mut line = 1;
    for (start, _) in text.match_indices('{') {
        let opening = squeeze(text[start + 1..].chars().take(60).collect::<String>().as_str());
        if start < taken || !(opening.starts_with("testinfo:") || opening.starts_with("results:")) {
            continue;
        }
        line += text[taken..start].matches('\n').count();
        let mut depth = 0;
        let closes = |c: char| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            depth == 0
        };
        let len = text[start..].find(closes).ok_or((line, "this JSON is cut short; copy it again".to_owned()))? + 1;
        let object = &text[start..start + len];
        let pairs = object.split([',', '{', '}', '\n']).filter_map(|pair| pair.split_once(':'));
        let fields =
            pairs.map(|(key, value)| (squeeze(key), value.trim().trim_matches('"').trim().to_owned())).collect();
        records.extend(Some(Record { line, fields }).filter(|record| record.fields.contains_key("msgsize")));
        let breaks = object.matches('\n').count();
        rest.extend([&text[taken..start], &"\n".repeat(breaks)]);
        taken = start + len;
        line += breaks;
    }
    Ok((records, rest + &text[taken..]))
}

/// The table being read.
struct OpenTable {
    columns: &'static [&'static str],
    /// The words that a logger has put before each line.
    prefix: usize,
}

fn open_table(words: &[&str], fields: &mut HashMap<String, String>) -> Result<OpenTable, String> {
    let squeezed = squeeze(&words.concat());
    let columns = match () {
        () if squeezed.contains("bwaverage") => BANDWIDTH,
        () if squeezed.contains("[cycles]") => {
            return Err("these latencies are in cycles; run perftest again without -C".into());
        }
        () if squeezed.contains("tpsaverage") => TIMED_LATENCY,
        // Older versions have fewer columns.
        () => &LATENCY[..2 + squeezed.matches("[usec]").count().min(LATENCY.len() - 2)],
    };
    let unit = [("[mib/sec]", "mib"), ("[mb/sec]", "mib"), ("[gb/sec]", "gbit")]
        .into_iter()
        .find(|(mark, _)| squeezed.contains(mark));
    fields.remove(UNIT);
    fields.extend(unit.map(|(_, unit)| (UNIT.to_owned(), unit.to_owned())));
    Ok(OpenTable {
        columns,
        prefix: words.iter().position(|word| word.to_lowercase().starts_with("#bytes")).unwrap_or(0),
    })
}

/// A line may hold two settings, each as a label, a colon and one word.
fn read_settings(line: &str, fields: &mut HashMap<String, String>) {
    let parts: Vec<_> = line.split(':').collect();
    for pair in parts.windows(2) {
        let label = squeeze(pair[0]);
        let value = pair[1].split_whitespace().next().unwrap_or_default();
        if let Some(known) =
            LABELS.iter().find(|known| label.ends_with(*known)).filter(|_| !label.ends_with("recvpostlist"))
        {
            fields
                .entry((*known).into())
                .or_insert_with(|| value.trim_end_matches("[B]").trim_end_matches("[b]").into());
        }
    }
}

/// In the order of the file.
pub fn scan(text: &str) -> Result<Vec<Record>, LogError> {
    let (mut records, text) = take_objects(text)?;
    let mut fields = HashMap::new();
    let mut table = None::<OpenTable>;
    let mut bare = Vec::new();
    let mut repeats_a_direction = false;
    for (line, text) in (1..).zip(text.lines().map(without_colours)) {
        let words = text.split_whitespace().collect::<Vec<_>>();
        let squeezed = squeeze(&text);
        let cells = &words[table.as_ref().map_or(0, |table| table.prefix).min(words.len())..];
        if squeezed.ends_with("bwtest") || squeezed.ends_with("latencytest") {
            fields = HashMap::from([("test".into(), squeezed)]);
            table = None;
            repeats_a_direction = false;
        } else if squeezed.contains("#bytes#iterations") {
            table = Some(open_table(&words, &mut fields).map_err(|reason| (line, reason))?)
                .filter(|_| !repeats_a_direction);
            repeats_a_direction = false;
        } else if squeezed.ends_with("localresults:") || squeezed.ends_with("remoteresults:") {
            repeats_a_direction = true;
        } else if squeezed.ends_with("----------") {
            table = None;
        } else if let Some(OpenTable { columns, .. }) = table {
            let is_numeric = |cell: &&str| cell.chars().all(|c| c.is_ascii_digit() || ".,-".contains(c));
            let is_row =
                cells.first().is_some_and(|size| size.parse::<u64>().is_ok()) && cells.get(1).is_none_or(is_numeric);
            if is_row && cells.len() < columns.len() {
                return Err((
                    line,
                    format!(
                        "this row has {} of its {} columns; the log is cut short or damaged",
                        cells.len(),
                        columns.len()
                    ),
                ));
            }
            let row = columns.iter().zip(cells).map(|(key, cell)| ((*key).to_owned(), (*cell).to_owned()));
            records.extend(is_row.then(|| Record { line, fields: fields.clone().into_iter().chain(row).collect() }));
        } else if let [number] = words[..] {
            bare.extend(
                number
                    .parse::<f64>()
                    .is_ok()
                    .then(|| Record { line, fields: HashMap::from([(BARE.into(), number.into())]) }),
            );
        } else if fields.contains_key("test") {
            read_settings(&text, &mut fields);
        }
    }
    records.sort_by_key(|record| record.line);
    Ok(if records.is_empty() { bare } else { records })
}
