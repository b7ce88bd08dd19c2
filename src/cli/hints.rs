//! Tells on standard error when a `--sensor` or `--field` matches nothing, and what the nearest name is.

use std::collections::BTreeSet;
use std::io::{self, BufReader, Read};

use itertools::Itertools;

use super::client::{self, Client};

/// The names that a command selects, less those that its response has shown to exist.
pub struct UnconfirmedNames {
    sensors: Vec<String>,
    fields: Vec<String>,
}

impl UnconfirmedNames {
    pub fn new(sensors: &[String], fields: &[String]) -> Self {
        Self { sensors: sensors.into(), fields: fields.into() }
    }

    /// Returns a reader that drops each name that it sees as a whole cell, so that a query that matches costs no
    /// further request. A name that it misses is only looked up.
    pub fn watch_response<'a>(&'a mut self, response: impl Read + 'a) -> impl Read + 'a {
        ResponseWatcher { response, names: self, is_in_first_line: true }
    }

    /// `sensors` and `range_query`, a query string with `from` and `to`, are the command's. A hint is optional,
    /// so a failed lookup prints nothing.
    pub fn print_hints(&self, client: &Client, sensors: &[String], range_query: &str) {
        let hints = self.find_sensor_hints(client).and_then(|hints| match hints.is_empty() {
            true => self.find_field_hints(client, sensors, range_query),
            false => Ok(hints),
        });
        hints.unwrap_or_default().iter().for_each(|hint| eprintln!("hint: {hint}"));
    }

    fn find_sensor_hints(&self, client: &Client) -> anyhow::Result<Vec<String>> {
        if self.sensors.is_empty() {
            return Ok(Vec::new());
        }
        let found = fetch_names(client, "sensors", &encode_sensors(&self.sensors), "sensor")?;
        let unknown = self.sensors.iter().filter(|name| !found.contains(*name)).collect_vec();
        let known =
            if unknown.is_empty() { found.clone() } else { fetch_names(client, "sensors", "", "sensor")? };
        Ok(unknown
            .into_iter()
            .map(|name| format!("no sensor is named {name:?}{}", suggest_nearest(name, &known)))
            .collect())
    }

    fn find_field_hints(
        &self,
        client: &Client,
        sensors: &[String],
        range_query: &str,
    ) -> anyhow::Result<Vec<String>> {
        let (mut known, mut unknown) = (BTreeSet::new(), self.fields.iter().collect_vec());
        // Without a range, `/v1/latest` reads back only so far.
        for range_query in ["", range_query].into_iter().dedup() {
            if !unknown.is_empty() {
                known.extend(fetch_names(
                    client,
                    "latest",
                    &format!("{}&{range_query}", encode_sensors(sensors)),
                    "field",
                )?);
                unknown.retain(|name| !known.contains(*name));
            }
        }
        Ok(unknown
            .into_iter()
            .map(|name| format!("found no field named {name:?}{}", suggest_nearest(name, &known)))
            .collect())
    }
}

fn encode_sensors(sensors: &[String]) -> String {
    form_urlencoded::Serializer::new(String::new())
        .extend_pairs(sensors.iter().map(|name| ("sensor", name)))
        .finish()
}

/// Returns the distinct values of `column` in the rows of `/v1/{route}`.
fn fetch_names(client: &Client, route: &str, query: &str, column: &str) -> anyhow::Result<BTreeSet<String>> {
    let response = client.send(client.request("GET", &format!("/v1/{route}?format=ndjson&{query}")), ())?;
    if !response.status().is_success() {
        return Err(client::refusal(response));
    }
    let rows =
        serde_json::Deserializer::from_reader(BufReader::new(response.into_body().into_reader())).into_iter();
    Ok(rows.filter_map_ok(|row: serde_json::Value| row[column].as_str().map(String::from)).try_collect()?)
}

/// A name that contains the given one comes first: line protocol makes `air:temp` of `temp`.
fn suggest_nearest(name: &str, known: &BTreeSet<String>) -> String {
    let name = name.to_lowercase();
    let measure_distance = |candidate: &&String| {
        let candidate = candidate.to_lowercase();
        (!candidate.contains(&name), strsim::osa_distance(&name, &candidate))
    };
    known
        .iter()
        .min_by_key(measure_distance)
        .map_or(String::new(), |nearest| format!("; the nearest name is {nearest:?}"))
}

struct ResponseWatcher<'a, R> {
    response: R,
    names: &'a mut UnconfirmedNames,
    /// A CSV header has the requested fields of a wide table, whether they exist or not.
    is_in_first_line: bool,
}

impl<R: Read> Read for ResponseWatcher<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.response.read(buffer)?;
        let mut bytes = &buffer[..length];
        if self.is_in_first_line && !bytes.starts_with(b"{") {
            let line_end = memchr::memchr(b'\n', bytes);
            (bytes, self.is_in_first_line) = (&bytes[line_end.unwrap_or(length)..], line_end.is_none());
        }
        let has_cell = |name: &String| {
            memchr::memmem::find_iter(bytes, name).any(|start| {
                let (before, after) = (&bytes[..start], &bytes[start + name.len()..]);
                matches!((before, after), ([.., b'\n' | b','], [b',', ..]) | ([.., b':', b'"'], [b'"', ..]))
            })
        };
        self.names.sensors.retain(|name| !has_cell(name));
        self.names.fields.retain(|name| !has_cell(name));
        Ok(length)
    }
}
