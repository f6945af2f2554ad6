//! What an error or a warning says, with the options that it names kept as data.
//!
//! perftest's programs call the same settings by other flags, and lack some. So a message is put together from
//! text and [`Term`]s, and whoever prints it can spell each term in the language that the user typed.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Deref, Range};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

macro_rules! declare_terms {
    ($($term:ident $native:literal,)*) => {
        /// An option, or a way to set one. Only those that a run from perftest's command line may name are here.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Term { $($term,)* }

        impl Term {
            pub const ALL: &[Self] = &[$(Self::$term,)*];

            /// As rdmabench's own commands spell it.
            pub fn native(self) -> &'static str {
                match self { $(Self::$term => $native,)* }
            }
        }
    };
}

declare_terms! {
    Bidirectional "--bidirectional",
    Bind "--bind",
    Burst "--burst",
    Cpu "--cpu",
    Depth "--depth",
    Duration "--duration",
    Events "--wait event",
    FlowLabel "--flow-label",
    Gap "--gap",
    GpuRegistration "--gpu-registration",
    Hugepages "--hugepages",
    IbPort "--ib-port",
    Inline "--inline",
    LatWrite "`lat write`",
    LatWriteImm "`lat write-imm`",
    Mlx5Api "--api mlx5",
    Mtu "--mtu",
    OutstandingReads "--outstanding-reads",
    PkeyIndex "--pkey-index",
    PollBatch "--poll-batch",
    Port "--port",
    PostApi "--api post",
    PostList "--post-list",
    QpTimeout "--qp-timeout",
    Qps "--qps",
    Rails "--rails",
    Rate "--rate",
    RdmaCm "--rdma-cm",
    RecvDepth "--recv-depth",
    RecvPostList "--recv-post-list",
    RetryCount "--retry-count",
    ServerDevice "--server-device",
    ServiceLevel "--service-level",
    Sges "--sges",
    SignalEvery "--signal-every",
    Size "--size",
    Srq "--srq",
    ThreadDomain "--thread-domain",
    Threads "--threads",
    Timeout "--timeout",
    TokenFile "--token-file",
    TrafficClass "--traffic-class",
    TurnOffCm "connect with --rdma-cm=false",
    TurnOffEvents "use --wait poll",
    TurnOffGpu "use --gpu none",
    TurnOffThreadDomain "give --thread-domain=false",
    WorkingSet "--working-set",
    WrApi "--api wr",
    WriteImm "write-imm",
}

/// What a stretch of the text stands for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Meaning {
    Term(Term),
    /// A clause that the sentence can do without.
    Advice,
    /// The advice to run `rdmabench check`.
    CheckAdvice,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mark(Range<usize>, Meaning);

/// A message. It reads, compares and is saved as its text in the native options. [`words!`] makes one.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Words {
    text: String,
    /// By their starts. Advice comes before the terms within it.
    marks: Vec<Mark>,
}

impl Words {
    /// Ends a message of which `rdmabench check` could say more.
    pub fn check_advice() -> Self {
        Self::from(". `rdmabench check` may tell more").marked(Meaning::CheckAdvice)
    }

    /// Makes all of it a clause that is left out for a reader who lacks one of its terms.
    pub fn advice(self) -> Self {
        self.marked(Meaning::Advice)
    }

    fn marked(mut self, meaning: Meaning) -> Self {
        self.marks.insert(0, Mark(0..self.text.len(), meaning));
        self
    }

    pub fn push(&mut self, more: impl Into<Self>) {
        let (more, start) = (more.into(), self.text.len());
        self.text += &more.text;
        for Mark(range, meaning) in more.marks {
            self.marks.push(Mark(start + range.start..start + range.end, meaning));
        }
    }

    /// Without the marks that reach outside the range.
    pub(crate) fn part(&self, within: Range<usize>) -> Self {
        let mut part = Self::from(&self.text[within.clone()]);
        for Mark(range, meaning) in &self.marks {
            if within.start <= range.start && range.end <= within.end {
                part.marks.push(Mark(range.start - within.start..range.end - within.start, *meaning));
            }
        }
        part
    }

    pub fn terms(&self) -> impl Iterator<Item = Term> {
        self.marks.iter().filter_map(|mark| if let Meaning::Term(term) = mark.1 { Some(term) } else { None })
    }

    /// For `check` itself, and for whatever has done what that would.
    pub fn without_check_advice(&self) -> Self {
        let Some(Mark(advice, _)) = self.marks.iter().find(|mark| mark.1 == Meaning::CheckAdvice) else {
            return self.clone();
        };
        let mut rest = self.part(0..advice.start);
        rest.push(self.part(advice.end..self.text.len()).without_check_advice());
        rest
    }

    /// In another language, which gives `None` for a term that it lacks. Advice with such a term is left out, and
    /// elsewhere the term stays as it is.
    pub fn spelled(&self, spell: impl Fn(Term) -> Option<&'static str>) -> Self {
        let mut text = String::new();
        let mut done = 0;
        for Mark(range, meaning) in &self.marks {
            if range.start < done {
                continue;
            }
            let in_its_place = match meaning {
                Meaning::Term(term) => spell(*term).unwrap_or(term.native()),
                Meaning::Advice if self.part(range.clone()).terms().any(|term| spell(term).is_none()) => "",
                Meaning::Advice | Meaning::CheckAdvice => continue,
            };
            text += &self.text[done..range.start];
            text += in_its_place;
            done = range.end;
        }
        Self::from(text + &self.text[done..])
    }
}

/// For `#[serde(with)]`, where the words go to another process that may have to spell them.
pub mod with_terms {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(words: &Words, serializer: S) -> Result<S::Ok, S::Error> {
        (&words.text, &words.marks).serialize(serializer)
    }

    /// A peer's marks are not trusted to lie within its text, nor to be few.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Words, D::Error> {
        const MOST_MARKS: usize = 100;
        let (text, mut marks) = <(String, Vec<Mark>)>::deserialize(deserializer)?;
        marks.retain(|Mark(range, _)| text.get(range.clone()).is_some());
        marks.truncate(MOST_MARKS);
        Ok(Words { text, marks })
    }
}

impl From<Term> for Words {
    fn from(term: Term) -> Self {
        Self::from(term.native()).marked(Meaning::Term(term))
    }
}

impl From<String> for Words {
    fn from(text: String) -> Self {
        Self { text, marks: Vec::new() }
    }
}

impl From<&str> for Words {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&String> for Words {
    fn from(text: &String) -> Self {
        text.clone().into()
    }
}

impl From<&Words> for Words {
    fn from(words: &Words) -> Self {
        words.clone()
    }
}

impl From<Words> for String {
    fn from(words: Words) -> Self {
        words.text
    }
}

impl Deref for Words {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl PartialEq for Words {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Display for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl fmt::Debug for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl JsonSchema for Words {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

/// Joins terms, other words, and literals, which may name variables as in `format!`.
#[macro_export]
macro_rules! words {
    (@one $text:literal) => { format!($text) };
    (@one $other:expr) => { $other };
    ($($piece:expr),* $(,)?) => {{
        let mut words = $crate::words::Words::default();
        $(words.push($crate::words!(@one $piece));)*
        words
    }};
}

/// As [`words!`], for a clause that is left out for a reader who lacks one of its terms.
#[macro_export]
macro_rules! advice {
    ($($piece:expr),* $(,)?) => { $crate::words![$($piece),*].advice() };
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_short_flags(term: Term) -> Option<&'static str> {
        (term == Term::Depth).then_some("-t")
    }

    #[test]
    fn only_a_term_is_spelled_anew_and_never_text_that_looks_like_one() {
        let file = "--depth é";
        let words = words!["{file} is above ", Term::Depth, " and ", Term::Sges];
        assert_eq!(&*words, "--depth é is above --depth and --sges");
        assert_eq!(&*words.spelled(with_short_flags), "--depth é is above -t and --sges");
    }

    #[test]
    fn advice_that_cannot_be_followed_is_left_out() {
        let lacking = advice![", or ", Term::Depth, " and ", Term::Threads];
        let words =
            words!["slow", advice!["; raise ", Term::Depth], lacking, Words::check_advice(), ". So ", Term::Depth];
        assert_eq!(&*words.spelled(with_short_flags), "slow; raise -t. `rdmabench check` may tell more. So -t");
        assert_eq!(&*words.without_check_advice().spelled(with_short_flags), "slow; raise -t. So -t");
    }

    #[test]
    fn a_file_gets_the_text_and_a_peer_the_terms_too() {
        let words = words!["é ", Term::Depth];
        assert_eq!(serde_json::json!(words), "é --depth");
        let mut sent = with_terms::serialize(&words, serde_json::value::Serializer).unwrap();
        assert_eq!(&*with_terms::deserialize(&sent).unwrap().spelled(with_short_flags), "é -t");
        for start in [1, 99] {
            sent[1][0][0]["start"] = start.into();
            assert_eq!(&*with_terms::deserialize(&sent).unwrap().spelled(with_short_flags), "é --depth");
        }
    }
}
