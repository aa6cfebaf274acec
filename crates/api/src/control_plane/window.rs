use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A weekly maintenance window, in the local time of one time zone.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.start != self.end",
    "fieldPath": ".end",
    "message": "must differ from start, or the window is empty: for a whole day, use 00:00 and 24:00",
}]))]
pub struct Window {
    /// The days on which it opens. Every day unless set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 7))]
    pub days: Vec<Day>,
    /// When it opens, as "HH:MM" in quotes.
    #[schemars(length(max = 5), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^([01][0-9]|2[0-3]):[0-5][0-9]$')",
        "message": "must be a time from 00:00 to 23:59, as HH:MM",
    }]))]
    pub start: String,
    /// When it closes, as "HH:MM" in quotes, up to "24:00". A time before start is on the next day.
    #[schemars(length(max = 5), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$')",
        "message": "must be a time from 00:00 to 24:00, as HH:MM",
    }]))]
    pub end: String,
    /// A name from the IANA database, such as Europe/Berlin or UTC.
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}
