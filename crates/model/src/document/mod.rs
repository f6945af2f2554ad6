//! What an analysis has to say, in no format yet.
//!
//! Every text here is plain, and may come from a user or a peer. Each writer makes it harmless in its own format.

mod checklist;
mod table;

pub use self::checklist::{Checklist, ChecklistItem};
pub use self::table::{Cell, Column, ColumnKind, Row, Table};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Document {
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Block {
    /// A main part of a page. Programs find it by its `name`.
    Section {
        name: &'static str,
        title: &'static str,
        body: Document,
    },
    Heading(String),
    Headline(Headline),
    Note(Tone, String),
    Lines(Vec<Line>),
    Counts(Vec<Count>),
    Table(Table),
    /// As text it keeps to 80 columns even in a pipe, since it is meant to be pasted.
    Narrow(Table),
    /// A table whose columns have their widths before any row is known, so that a run can print rows as they come.
    Listing(Table),
}

/// Whether it passed. A terminal shows this where it stands, near the end, and a page shows it first.
#[derive(Clone, Debug, PartialEq)]
pub struct Headline {
    pub passed: bool,
    /// Such as "PASS".
    pub word: &'static str,
    pub text: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tone {
    #[default]
    Plain,
    Aside,
    /// A reason not to trust the figures.
    Caveat,
    /// It says what was left out.
    Omission,
    Good,
    Bad,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub text: String,
    /// It belongs to the last line that is not.
    pub is_nested: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Count {
    pub number: usize,
    pub name: String,
    pub tone: Tone,
}

impl Line {
    pub fn nested(text: String) -> Self {
        Self { text, is_nested: true }
    }
}

impl From<String> for Line {
    fn from(text: String) -> Self {
        Self { text, is_nested: false }
    }
}

impl std::fmt::Display for Count {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.number, self.name)
    }
}

impl Block {
    pub fn lines(lines: impl IntoIterator<Item = impl Into<Line>>) -> Self {
        Self::Lines(lines.into_iter().map(Into::into).collect())
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Note(_, text) => text.is_empty(),
            Self::Lines(lines) => lines.is_empty(),
            Self::Table(table) | Self::Narrow(table) | Self::Listing(table) => table.rows.is_empty(),
            _ => false,
        }
    }
}

impl Document {
    /// A block with nothing in it is dropped, so that no caller and no writer has to ask.
    pub fn add(&mut self, block: Block) {
        if !block.is_empty() {
            self.blocks.push(block);
        }
    }

    pub fn append(&mut self, other: Self) {
        self.blocks.extend(other.blocks);
    }

    /// Adds nothing where the body is empty.
    pub fn add_titled(&mut self, heading: &str, body: Self) {
        if !body.blocks.is_empty() {
            self.add(Block::Heading(heading.into()));
            self.append(body);
        }
    }

    /// The blocks in the order that a page has them.
    pub fn headline_first(&self) -> Vec<&Block> {
        let mut blocks = Vec::from_iter(&self.blocks);
        blocks.sort_by_key(|block| !matches!(block, Block::Headline(_)));
        blocks
    }
}

impl FromIterator<Block> for Document {
    fn from_iter<I: IntoIterator<Item = Block>>(blocks: I) -> Self {
        Self { blocks: blocks.into_iter().filter(|block| !block.is_empty()).collect() }
    }
}

impl From<Block> for Document {
    fn from(block: Block) -> Self {
        Self::from_iter([block])
    }
}
