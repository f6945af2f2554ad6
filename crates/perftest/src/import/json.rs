//! perftest's JSON, line by line. That of 6.06 is not valid, so no parser of JSON would read it.

use super::lines::squeeze;
use super::run::{Fields, clipped};

/// One object, from the key of its first part on.
pub struct Object {
    pub line: usize,
    pub fields: Fields,
    /// Of the parts, inside the object's own braces.
    depth: usize,
    ended_parts: usize,
}

impl Object {
    pub fn new(line: usize) -> Self {
        Self { line, fields: Fields::new(), depth: 0, ended_parts: 0 }
    }

    /// Whether its next part may start here, as opposed to another object.
    pub fn awaits(&self, key: &str) -> bool {
        let name: String = key.trim_start_matches('"').chars().take_while(|c| !['"', ':'].contains(c)).collect();
        self.depth == 0 && !self.fields.contains_key(&squeeze(&name))
    }

    /// Gives the rest of the line once the object has ended.
    pub fn read<'a>(&mut self, text: &'a str) -> Option<&'a str> {
        let mut end = 0;
        for piece in text.split_inclusive([',', '{', '}']) {
            end += piece.len();
            if let Some((key, value)) = piece.trim_end_matches([',', '{', '}']).split_once(':') {
                self.fields.insert(squeeze(key), clipped(value.trim().trim_matches('"').trim()));
            }
            if piece.ends_with('{') {
                self.depth += 1;
            } else if piece.ends_with('}') {
                self.ended_parts += usize::from(self.depth == 1);
                if self.depth == 0 || self.ended_parts == 2 {
                    return Some(&text[end..]);
                }
                self.depth -= 1;
            }
        }
        None
    }
}
