//! What the configuration adds to sensors by name: a location, and a time in place of a dead clock's.

use globset::{Candidate, GlobSet};
use jiff::Timestamp;
use serde::Deserialize;

use crate::reading::time::{self, YEAR_2001_MS};
use crate::reading::{self, Draft, Fault, MAX_LOCATION_BYTES};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    r#match: String,
    location: Option<String>,
    /// TOML has times of its own, and people quote them too.
    from: Option<toml::Value>,
    #[serde(default)]
    replace_bad_time: bool,
}

#[derive(Debug)]
struct Rule {
    location: Option<String>,
    from_ms: i64,
    replace_bad_time: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "Vec<Written>")]
pub struct Rules {
    rules: Vec<Rule>,
    patterns: GlobSet,
}

impl TryFrom<Vec<Written>> for Rules {
    type Error = String;

    fn try_from(written: Vec<Written>) -> Result<Self, String> {
        let (mut rules, mut patterns) = (Vec::new(), GlobSet::builder());
        for Written { r#match: pattern, location, from, replace_bad_time } in written {
            let named = |error: &dyn std::fmt::Display| format!("the rule for {pattern:?}: {error}");
            if location.is_none() && !replace_bad_time {
                return Err(named(&"it needs a location or replace_bad_time = true"));
            }
            let bytes = location.as_ref().map_or(0, String::len);
            Fault::check_length("location", bytes, MAX_LOCATION_BYTES).map_err(|error| named(&error))?;
            let from_ms = from.map_or(Ok(i64::MIN), start_ms).map_err(|error| named(&error))?;
            patterns.add(reading::sensor_pattern(&pattern).map_err(|error| named(error.kind()))?);
            rules.push(Rule { location, from_ms, replace_bad_time });
        }
        Ok(Self { rules, patterns: patterns.build().map_err(|error| error.to_string())? })
    }
}

fn start_ms(from: toml::Value) -> Result<i64, String> {
    let text = from.as_str().map_or_else(|| from.to_string(), str::to_owned);
    let time = text.parse::<Timestamp>().or_else(|_| format!("{text}T00:00:00Z").parse());
    time.map(time::floor_ms).map_err(|_| format!("from = {text} is neither a date nor a time with a zone"))
}

/// What rules did to one reading, or to many.
#[derive(Clone, Copy, Default)]
pub struct Applied {
    pub locations: u64,
    pub times: u64,
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// `matched` is scratch space, kept by the caller so that a reading costs no allocation.
    pub(super) fn apply(&self, draft: &mut Draft, now_ms: i64, matched: &mut Vec<usize>) -> Applied {
        // A clock chip without its battery starts again in 2000.
        let is_bad_time = draft.has_wrong_clock() || draft.time_ms.is_some_and(|ms| ms < YEAR_2001_MS);
        let mut applied = Applied::default();
        if draft.location().is_some() && !is_bad_time {
            return applied;
        }
        self.patterns.matches_candidate_into(&Candidate::from_bytes(&draft.sensor), matched);
        let in_force = |time_ms| {
            matched.iter().map(|&index| &self.rules[index]).filter(move |rule| rule.from_ms <= time_ms)
        };
        if is_bad_time && in_force(now_ms).any(|rule| rule.replace_bad_time) {
            draft.clear_time();
            applied.times = 1;
        }
        if draft.location().is_none() {
            let places = in_force(draft.time_ms.unwrap_or(now_ms)).filter(|rule| rule.location.is_some());
            // The latest start wins, and among equals the first in the file.
            if let Some(location) =
                places.rev().max_by_key(|rule| rule.from_ms).and_then(|it| it.location.as_ref())
            {
                draft.set_location(location);
                applied.locations = 1;
            }
        }
        applied
    }
}
