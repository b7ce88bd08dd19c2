//! The requests between `weir import` and the server. Readings travel as the bytes of a
//! [`Batch`](crate::reading::Batch), and everything else as JSON.

use serde::{Deserialize, Serialize};

use crate::decode::SensorTags;
use crate::decode::json::mapping::Mapping;

/// `POST` nothing, with `?mapping=NAME` or without: [`DecodeSettings`].
pub const SETTINGS_PATH: &str = "/v1/import/settings";
/// `POST` a [`ProbeRequest`]: [`ProbeResponse`].
pub const PROBE_PATH: &str = "/v1/import/probe";
/// `POST` a batch: [`BatchResponse`] with statuses.
pub const COMPARE_PATH: &str = "/v1/import/compare";
/// `POST` a batch: [`BatchResponse`], as for a write, though nothing is stored.
pub const VALIDATE_PATH: &str = "/v1/import/validate";
/// `POST` a batch: [`BatchResponse`].
pub const WRITE_PATH: &str = "/v1/import/write";

pub const MAX_PROBE_SENSORS: usize = 200;
pub const MAX_LISTED_CHANGES: usize = 5;

/// The parts of the server's configuration that decide what an input's readings are called.
#[derive(Default, Deserialize, Serialize)]
pub struct DecodeSettings {
    pub sensor_tags: SensorTags,
    /// `None` for SenML too, which is no configured mapping.
    pub mapping: Option<Mapping>,
}

/// Asks whether anything is stored for these sensors in the hours from `first_ms` to `last_ms`.
#[derive(Deserialize, Serialize)]
pub struct ProbeRequest {
    pub sensors: Vec<String>,
    pub first_ms: i64,
    pub last_ms: i64,
}

#[derive(Deserialize, Serialize)]
pub struct ProbeResponse {
    pub is_empty: bool,
}

/// How a value relates to what is stored. Each is sent as its ASCII letter.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum ValueStatus {
    New = b'n',
    Identical = b'i',
    /// Identical, but its reading would give the hour the location that it lacks.
    AddsLocation = b'l',
    Changed = b'c',
    Deleted = b'd',
}

impl ValueStatus {
    pub fn from_letter(letter: u8) -> Option<Self> {
        let all = [Self::New, Self::Identical, Self::AddsLocation, Self::Changed, Self::Deleted];
        all.into_iter().find(|status| *status as u8 == letter)
    }
}

#[derive(Deserialize, Serialize)]
pub struct Rejection {
    /// Among the batch's readings.
    pub index: u64,
    pub cause: String,
}

#[derive(Default, Deserialize, Serialize)]
pub struct BatchResponse {
    /// The number of readings.
    pub accepted: u64,
    /// In ascending order.
    pub rejected: Vec<Rejection>,
    /// A [`ValueStatus`] for each value of the readings that weren't rejected.
    #[serde(default)]
    pub statuses: String,
    /// For the first changed or deleted values: the index in `statuses`, and a description of what is stored.
    #[serde(default)]
    pub changes: Vec<(usize, String)>,
}
