//! What a run cost the target.

use anyhow::Result;
use weir_load_tests::Usage;

use crate::table::Figure;
use crate::target::Target;

/// Counts from when it is made, so that starting the target is left out.
pub struct Meter<'a> {
    target: &'a dyn Target,
    before: Cost,
}

#[derive(Default)]
pub struct Cost {
    server: Usage,
    /// weir's.
    mongod: Option<Usage>,
    pub mongodb_writes: f64,
}

impl<'a> Meter<'a> {
    pub fn start(target: &'a dyn Target) -> Result<Self> {
        let mut meter = Self { target, before: Cost::default() };
        meter.before = meter.read()?;
        Ok(meter)
    }

    /// Call before reading anything back, which has a cost of its own.
    pub fn read(&self) -> Result<Cost> {
        let since =
            |now: Usage, before: Usage| Usage { cpu_seconds: now.cpu_seconds - before.cpu_seconds, ..now };
        let server = since(self.target.process().usage()?, self.before.server);
        let Some(buckets) = self.target.buckets() else {
            return Ok(Cost { server, ..Cost::default() });
        };
        let mongod = buckets.mongod.process().usage()?;
        Ok(Cost {
            server,
            mongod: Some(since(mongod, self.before.mongod.unwrap_or_default())),
            mongodb_writes: buckets.writes()? - self.before.mongodb_writes,
        })
    }
}

impl Cost {
    pub fn cpu_seconds(&self) -> f64 {
        self.server.cpu_seconds + self.mongod.unwrap_or_default().cpu_seconds
    }

    pub fn cpu(&self) -> Vec<Figure> {
        self.figures(["CPU, s", "CPU of `mongod` alone, s"], 1, |usage| usage.cpu_seconds)
    }

    pub fn cpu_per_request(&self, requests: usize) -> Vec<Figure> {
        let headings = ["CPU per request, µs", "CPU per request of `mongod` alone, µs"];
        self.figures(headings, 1, |usage| usage.cpu_seconds * 1e6 / requests as f64)
    }

    pub fn memory(&self) -> Vec<Figure> {
        let headings = ["peak memory, MB", "peak memory of `mongod` alone, MB"];
        self.figures(headings, 0, |usage| usage.peak_resident_bytes as f64 / 1e6)
    }

    fn figures(
        &self,
        [whole, part]: [&'static str; 2],
        decimals: usize,
        measure: impl Fn(Usage) -> f64,
    ) -> Vec<Figure> {
        let mongod = self.mongod.map(&measure);
        let sum = measure(self.server) + mongod.unwrap_or_default();
        let mut figures = vec![Figure::new(whole, sum, decimals)];
        figures.extend(mongod.map(|value| Figure::new(part, value, decimals)));
        figures
    }
}
