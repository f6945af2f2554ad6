//! Telling the words of a timestamp from those of a name.

const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const OTHER_WORDS: [&str; 9] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun", "AM", "PM"];

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Without the punctuation around it.
pub fn bare(word: &str) -> &str {
    word.trim_matches(|c: char| !c.is_alphanumeric())
}

/// A date, a time of day, or a count of seconds. An IP address is none of these.
fn is_time_by_itself(word: &str) -> bool {
    let word = bare(word.rsplit('=').next().unwrap_or(word));
    let seconds = word.trim_end_matches(['m', 's']);
    let is_fraction = seconds.split_once('.').is_some_and(|(whole, part)| is_digits(whole) && is_digits(part));
    let is_count = is_digits(seconds) && (seconds.len() >= 9 || seconds.len() < word.len());
    let is_numeric =
        || word.split(|c| "-:.,/+_TZ".contains(c)).all(|it| it.is_empty() || is_digits(it) || MONTHS.contains(&it));
    let is_clock =
        || word.split(':').nth(1).and_then(|rest| rest.split(['.', ',']).next()).is_some_and(|it| it.len() == 2);
    let is_date = || ['-', '/'].into_iter().any(|mark| word.matches(mark).count() >= 2);
    is_fraction
        || is_count
        || MONTHS.contains(&word)
        || OTHER_WORDS.contains(&word)
        || is_numeric() && (is_clock() || is_date())
}

/// Takes the words of one line in turn, since a day, a year or a zone is one only next to the rest of a time.
#[derive(Default)]
pub struct Stamps {
    follows_time: bool,
    follows_month: bool,
}

impl Stamps {
    pub fn is_time(&mut self, word: &str) -> bool {
        // A rank has a colon or brackets of its own.
        let plain = word.trim_end_matches([']', ',']);
        let is_year = plain.len() == 4 && plain.starts_with("20") && is_digits(plain);
        let is_offset = plain.len() == 5 && plain.strip_prefix(['+', '-']).is_some_and(is_digits);
        let is_zone = plain == "UTC"
            || (3..=4).contains(&plain.len()) && plain.ends_with('T') && plain.bytes().all(|c| c.is_ascii_uppercase());
        self.follows_time = is_time_by_itself(word)
            || self.follows_month && is_digits(bare(word))
            || self.follows_time && (is_year || is_offset || is_zone);
        self.follows_month = MONTHS.contains(&bare(word));
        self.follows_time
    }
}
