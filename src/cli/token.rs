//! `weir token`: prints a token signed with the configured secret.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::config::Config;
use crate::access::{Claims, Role};
use crate::reading::{time, time_syntax};

#[derive(clap::Args)]
pub struct Args {
    /// The server's settings, for auth.secret
    #[arg(long, value_name = "FILE", env = "WEIR_CONFIG")]
    config: Option<PathBuf>,
    #[arg(long)]
    role: Role,
    /// Only this sensor, or those that match *, ?, [0-9] and {a,b}
    #[arg(long, value_name = "PATTERN")]
    sensor: Option<String>,
    /// Only this location. Readings that name none get it. The roles write and admin then need --sensor too
    #[arg(long, value_name = "NAME")]
    location: Option<String>,
    /// How long it lasts, such as 90d, or when it ends, such as 2030-06 (UTC) [default: for ever]
    #[arg(long, value_name = "DURATION|TIME", value_parser = parse_expiry)]
    expires: Option<Timestamp>,
}

fn parse_expiry(text: &str) -> Result<Timestamp, String> {
    let now = Timestamp::now();
    let duration_error = match time_syntax::parse_duration(text) {
        // Rounded up, since a token holds whole seconds.
        Ok(duration) => {
            return now
                .checked_add(duration.saturating_add(Duration::from_millis(999)))
                .map_err(|error| error.to_string());
        }
        Err(error) => error,
    };
    let expiry_ms = time_syntax::parse_time(text, &TimeZone::UTC, now)
        .map_err(|_| format!("{duration_error}, nor a time such as 2030-06 or 2030-06-15"))?;
    let expiry = time::timestamp(expiry_ms);
    if expiry > now { Ok(expiry) } else { Err(format!("{expiry} is in the past")) }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let access = Config::load(args.config.as_deref(), &[])?.access()?;
    let secret = access.signing_secret().context(
        "there is no secret to sign with; pass the server's --config, or set WEIR_AUTH_SECRET as it has it",
    )?;
    let claims = Claims::new(args.role, args.sensor.as_deref(), args.location.as_deref(), args.expires)?;
    println!("{}", secret.issue(&claims));
    Ok(())
}
