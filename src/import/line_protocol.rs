//! Files of line protocol, read by the server's decoder with the server's settings.

use std::collections::BTreeSet;
use std::io::Read;

use anyhow::{bail, ensure};
use itertools::Itertools;

use super::Pass;
use super::source::Window;
use crate::decode::line_protocol::{self, Options};
use crate::decode::{Decoded, SensorTags};
use crate::reading::MAX_TEXT_BYTES;
use crate::reading::time::Clock;

/// `influx_inspect export` writes these around the points.
const DATABASE_COMMENT: &[u8] = b"# CONTEXT-DATABASE:";
const POLICY_COMMENT: &[u8] = b"# CONTEXT-RETENTION-POLICY:";
const STATEMENT: &[u8] = b"CREATE ";

/// Whether one of the first lines is a point. No row of a table is.
pub fn recognises(head: &[u8]) -> bool {
    let lines = head.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with(b"#")).take(20).collect_vec();
    // A string may go on in the next line.
    let joined = lines.windows(2).map(|pair| pair.join(&b'\n'));
    lines.iter().map(|line| line.to_vec()).chain(joined).any(|line| {
        // A title such as `Logger interval=60` is a valid point, but one without a time.
        let decoded = decode(&line, Clock::new(None));
        let has_bad_time = decoded.refusals.first().is_some_and(|it| it.cause.starts_with("time "));
        has_bad_time || decoded.batch.readings() == 1 && !decoded.batch.has_untimed()
    })
}

/// Whether the first line is a point, though perhaps one without a time.
pub fn resembles(head: &[u8]) -> bool {
    let first = head.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default();
    decode(first, Clock::new(None)).batch.readings() == 1
}

pub fn read(input: Box<dyn Read + Send>, pass: &mut Pass) -> anyhow::Result<()> {
    let options = pass.options;
    ensure!(
        pass.sensor.is_none() && options.naming.location.is_none() && options.naming.missing.is_empty(),
        "line protocol is stored as it is, so --sensor, --location and --missing don't apply to it"
    );
    pass.out.report.describe("format", "line protocol");
    let (clock, mut window, mut length) = (options.naming.time.clock(), Window::new(input), 0);
    let (mut database, mut policies) = (options.db.clone(), RetentionPolicies::default());
    while window.advance(length)? && pass.goes_on()? {
        length = window.end_of_line(0);
        let (line, first) = (window.line, &window.rest()[..length]);
        let parse_context =
            |prefix| Some(String::from_utf8_lossy(first.strip_prefix(prefix)?.trim_ascii()).into_owned());
        database = parse_context(DATABASE_COMMENT).or(database);
        policies.current = parse_context(POLICY_COMMENT).or(policies.current);
        if first.starts_with(b"#") || first.starts_with(STATEMENT) && !first.contains(&b'=') {
            continue;
        }
        let decode_options =
            Options { clock, database: database.as_deref(), sensor_tags: &pass.settings.sensor_tags };
        let mut decoded = decode_with(first, decode_options);
        if decoded.refused() > 0
            && let Some(end) = end_of_string(&window, length)
            && let whole = decode_with(&window.rest()[..end], decode_options)
            && (whole.batch.readings(), whole.refused()) == (1, 0)
        {
            (decoded, length) = (whole, end);
        }
        if policies.select_point(&options.rp) {
            pass.out.add_decoded(decoded, &clock, line)?;
        } else {
            pass.out.report.note("left out by --rp", line);
        }
    }
    policies.check_selection(&options.rp)
}

/// The retention policies of an `influx_inspect export`. weir has none, so a downsampled copy of a series
/// would mix with the raw one.
#[derive(Default)]
struct RetentionPolicies {
    current: Option<String>,
    /// Those that have points.
    seen: BTreeSet<String>,
}

impl RetentionPolicies {
    /// Records a point of the current policy, and returns whether `--rp` selects it.
    fn select_point(&mut self, selected: &[String]) -> bool {
        let Some(current) = &self.current else { return true };
        if !self.seen.contains(current) {
            self.seen.insert(current.clone());
        }
        selected.is_empty() || selected.contains(current)
    }

    fn check_selection(&self, selected: &[String]) -> anyhow::Result<()> {
        let names = self.seen.iter().take(20).map(|name| format!("{name:?}")).join(", ");
        ensure!(
            !selected.is_empty() || self.seen.len() <= 1,
            "the export has several retention policies ({names}), and downsampled values would mix with raw ones; \
             pass --rp NAME for the one to import"
        );
        match selected.iter().find(|name| !self.seen.contains(*name)) {
            Some(name) if !self.seen.is_empty() => {
                bail!("--rp {name}: the export has points only in {names}")
            }
            _ => Ok(()),
        }
    }
}

fn decode(text: &[u8], clock: Clock) -> Decoded {
    decode_with(text, Options { clock, database: None, sensor_tags: &SensorTags::default() })
}

fn decode_with(text: &[u8], options: Options) -> Decoded {
    let mut decoded = Decoded::new(2 * text.len(), usize::MAX);
    line_protocol::decode(text, options, &mut decoded).expect("the batch has no limit");
    decoded
}

/// Where the line ends in which a string closes that was still open at `end`.
fn end_of_string(window: &Window, end: usize) -> Option<usize> {
    let (mut is_open, mut is_escaped) = (false, false);
    for (at, &byte) in window.rest().iter().enumerate().take(end + MAX_TEXT_BYTES) {
        if at >= end && !is_open && b"\r\n".contains(&byte) {
            return (at > end).then_some(at);
        }
        is_open ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
    }
    (!is_open).then(|| window.end_of_line(window.rest().len().min(end + MAX_TEXT_BYTES)))
}
