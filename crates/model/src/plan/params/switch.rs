//! A setting that is on or off, and whose default depends on the case or the devices.

use std::ops::Deref;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Reports and the protocol hold only its value, so one that was read counts as given.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(from = "bool", into = "bool")]
#[schemars(with = "bool", inline)]
pub struct Switch {
    is_on: bool,
    is_given: bool,
}

impl Switch {
    /// What holds until the tool chooses. It is the first release's default.
    pub fn open(is_on: bool) -> Self {
        Self { is_on, is_given: false }
    }

    pub fn is_open(self) -> bool {
        !self.is_given
    }
}

impl From<bool> for Switch {
    fn from(is_on: bool) -> Self {
        Self { is_on, is_given: true }
    }
}

impl From<Switch> for bool {
    fn from(switch: Switch) -> Self {
        switch.is_on
    }
}

impl Deref for Switch {
    type Target = bool;

    fn deref(&self) -> &bool {
        &self.is_on
    }
}

impl PartialEq for Switch {
    fn eq(&self, other: &Self) -> bool {
        self.is_on == other.is_on
    }
}
