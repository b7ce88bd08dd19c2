//! The bulk load as JSON, beside the same as line protocol.

use std::io::Write;

use anyhow::Result;
use weir_load_tests::Reading;

use super::{Workload::Json, bulk, in_parallel, verify};
use crate::options::Options;
use crate::table::Figure;
use crate::target::answer::Timed;
use crate::target::{Target, WRITE_PATH};

pub const PATH: &str = "/v1/readings";

pub fn run(
    target: &dyn Target,
    options: &Options,
    fresh: impl Fn() -> Result<Box<dyn Target>>,
) -> Result<Vec<Figure>> {
    let fleet = options.fleet(Json);
    let readings = fleet.readings().len();
    let rate = |target: &dyn Target, path, requests: Vec<Vec<u8>>| -> Result<(f64, Figure)> {
        let send = |index: usize| target.post(path, &[], &requests[index]);
        let timed = Timed::of(|| in_parallel(options.connections(Json), requests.len(), || true, send))?;
        target.flush()?;
        Ok((timed.per_second(readings), verify(target, &fleet, 0..readings)?))
    };
    // On a weir of its own, to which the readings are new too.
    let lines = bulk::requests(&fleet, 0..readings, options, |readings| target.encode(readings))?;
    let (line_rate, _) = rate(&*fresh()?, WRITE_PATH, lines)?;
    let arrays =
        bulk::requests(&fleet, 0..readings, options, |readings| encode(readings, Reading::location))?;
    let (json_rate, verified) = rate(target, PATH, arrays)?;
    Ok(vec![
        Figure::new("readings/s acknowledged, line protocol", line_rate, 0),
        Figure::new("readings/s acknowledged, JSON", json_rate, 0),
        Figure::new("JSON ÷ line protocol", json_rate / line_rate, 2),
        verified,
    ])
}

/// An array of `{"sensor":"s-1","location":"site-0","time":1798848000123,"values":{"depth":3.20}}`.
pub fn encode<'a, 'b>(
    readings: impl Iterator<Item = Reading<'a>>,
    locate: impl Fn(&Reading<'a>) -> &'b str,
) -> Result<Vec<u8>> {
    let comma = |index| if index == 0 { "" } else { "," };
    let mut body = vec![b'['];
    for (index, reading) in readings.enumerate() {
        let (sensor, location, time_ms) = (reading.sensor(), locate(&reading), reading.time_ms());
        write!(body, r#"{}{{"sensor":"{sensor}","location":"{location}","#, comma(index))?;
        write!(body, r#""time":{time_ms},"values":{{"#)?;
        for (index, (field, value)) in reading.values().enumerate() {
            write!(body, r#"{}"{field}":{value:.2}"#, comma(index))?;
        }
        body.extend(b"}}");
    }
    body.push(b']');
    body.shrink_to_fit();
    Ok(body)
}
