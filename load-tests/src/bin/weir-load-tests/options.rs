//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Parser;
use clap::builder::RangedU64ValueParser;
use weir_load_tests::Fleet;

use crate::target::Kind;
use crate::workload::Workload;

/// Measures weir beside its peers. Each is started fresh on loopback, sent the same readings, and
/// checked for what it stored.
#[derive(Parser)]
pub struct Options {
    #[arg(default_values = ["bulk", "posts"])]
    pub workloads: Vec<Workload>,

    /// What to measure, separated by commas. A workload passes over those that it doesn't suit
    #[arg(long, value_delimiter = ',')]
    #[arg(
        default_value = "weir,weir-packed,victoria-metrics,influxdb,time-series,push-upserts,empty-handler"
    )]
    pub targets: Vec<Kind>,

    /// Report the median of this many runs [default: 3; live, million, rivers: 1; queries: 7]
    #[arg(long, value_parser = positive())]
    runs: Option<usize>,

    /// Sensors, each with a reading a minute [default: 10000; live: 5000; queries, rivers: 90;
    /// listings, late: 100000; million: 1000000]
    #[arg(long, value_parser = positive())]
    sensors: Option<usize>,

    /// Fields in a reading
    #[arg(long, default_value_t = 2, value_parser = positive())]
    pub fields: usize,

    /// Decides the readings' values and times
    #[arg(long, default_value_t = 1)]
    pub seed: u64,

    /// Connections [default: 4; posts: 256; million: 512; live: 16; queries: 1; import, udp: not used]
    #[arg(long, value_parser = positive())]
    connections: Option<usize>,

    /// Hours of readings, except in posts, live, udp, million and late [default: 12; queries: 720;
    /// listings: 2; rivers: 8760; restart: 17]
    #[arg(long, value_parser = positive())]
    hours: Option<usize>,

    /// Readings in a request, except in posts, live and import
    #[arg(long, default_value_t = 5000, value_parser = positive())]
    pub batch: usize,

    /// bulk: values with every digit of a double, instead of two decimals
    #[arg(long)]
    pub full_precision: bool,

    /// bulk: ten tags instead of two
    #[arg(long)]
    pub long_tags: bool,

    /// bulk: send all the readings in a random order
    #[arg(long)]
    pub shuffled: bool,

    /// bulk: compress the requests
    #[arg(long)]
    pub gzip: bool,

    /// bulk: how long to send to the time-series collection, which is too slow to take everything
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..))]
    pub time_series_seconds: u64,

    /// posts: a new connection for each request
    #[arg(long)]
    pub reconnect: bool,

    /// posts: HTTPS
    #[arg(long)]
    pub tls: bool,

    /// posts: send a token, which weir checks
    #[arg(long)]
    pub token: bool,

    /// posts: how long to send [default: 10]; udp: the least for each rate [default: 4]
    #[arg(long, value_parser = positive())]
    seconds: Option<usize>,

    /// live: how long to send [default: 63]; million: the same, from a minute before the hour [default: 3]
    #[arg(long, value_parser = positive())]
    minutes: Option<usize>,

    /// history: its size, as a multiple of MongoDB's cache
    #[arg(long, default_value_t = 10.0)]
    pub times_cache: f64,

    /// queries: how long a loaded target must be idle before it is asked anything
    #[arg(long, default_value_t = 25)]
    pub idle_seconds: u64,

    /// Measure this binary instead of building the workspace's
    #[arg(long, value_name = "FILE")]
    pub weir: Option<PathBuf>,

    /// Change a setting of weir's; repeatable
    #[arg(long, value_name = "WEIR_NAME=VALUE", value_parser = variable)]
    pub weir_env: Vec<(String, String)>,

    /// How this program runs itself as a target.
    #[arg(long, hide = true)]
    pub serve_empty_handler: Option<SocketAddr>,
}

impl Options {
    pub fn runs(&self, workload: Workload) -> usize {
        self.runs.unwrap_or(match workload {
            Workload::Live | Workload::Million | Workload::Rivers => 1,
            Workload::Queries => 7,
            _ => 3,
        })
    }

    pub fn sensors(&self, workload: Workload) -> usize {
        self.sensors.unwrap_or(match workload {
            Workload::Live => 5_000,
            Workload::Queries | Workload::Rivers => 90,
            Workload::Listings | Workload::Late => 100_000,
            Workload::Million => 1_000_000,
            _ => 10_000,
        })
    }

    pub fn connections(&self, workload: Workload) -> usize {
        self.connections.unwrap_or(match workload {
            Workload::Posts => 256,
            Workload::Million => 512,
            Workload::Live => 16,
            // Readings that overtake each other would leave the time-series collection badly packed.
            Workload::Queries => 1,
            _ => 4,
        })
    }

    pub fn hours(&self, workload: Workload) -> usize {
        self.hours.unwrap_or(match workload {
            Workload::Queries => 30 * 24,
            Workload::Listings => 2,
            Workload::Rivers => 365 * 24,
            Workload::Restart => 17,
            _ => 12,
        })
    }

    pub fn seconds(&self, workload: Workload) -> usize {
        self.seconds.unwrap_or(if workload == Workload::Udp { 4 } else { 10 })
    }

    pub fn minutes(&self, workload: Workload) -> usize {
        self.minutes.unwrap_or(if workload == Workload::Million { 3 } else { 63 })
    }

    pub fn fleet(&self, workload: Workload) -> Fleet {
        self.fleet_lasting(workload, self.hours(workload))
    }

    pub fn fleet_lasting(&self, workload: Workload, hours: usize) -> Fleet {
        Fleet::new(self.seed, self.sensors(workload), hours, self.fields)
    }
}

fn positive() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
