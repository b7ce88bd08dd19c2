//! A wide CSV file, through each target's own importer.

use std::io::{BufWriter, Write};

use anyhow::Result;
use mongodb::bson::DateTime;
use tempfile::NamedTempFile;
use weir_load_tests::Fleet;

use super::meter::Meter;
use super::{Workload::Import, verify};
use crate::options::Options;
use crate::table::Figure;
use crate::target::Target;
use crate::target::answer::Timed;

/// The fleet's readings on disk, written once for all the runs.
pub struct Csv {
    fleet: Fleet,
    file: NamedTempFile,
}

impl Csv {
    pub fn write(options: &Options) -> Result<Self> {
        let (fleet, file) = (options.fleet(Import), NamedTempFile::with_suffix(".csv")?);
        let mut out = BufWriter::new(file.as_file());
        writeln!(out, "sensor,location,time,{}", fleet.fields().join(","))?;
        for reading in fleet.readings() {
            let time = DateTime::from_millis(reading.time_ms()).try_to_rfc3339_string()?;
            write!(out, "{},{},{time}", reading.sensor(), reading.location())?;
            reading.values().try_for_each(|(_, value)| write!(out, ",{value:.2}"))?;
            writeln!(out)?;
        }
        out.flush()?;
        drop(out);
        // Or the first run would share the disk with it.
        file.as_file().sync_all()?;
        Ok(Self { fleet, file })
    }
}

pub fn run(target: &dyn Target, Csv { fleet, file }: &Csv) -> Result<Vec<Figure>> {
    let meter = Meter::start(target)?;
    let stored = Timed::of(|| {
        let acknowledged = Timed::of(|| target.import(fleet, file.path()))?;
        target.flush().map(|()| acknowledged)
    })?;
    let cost = meter.read()?;

    let (rows, acknowledged) = (fleet.readings().len(), &stored.answer);
    let mut figures = vec![
        Figure::new("rows/s acknowledged", acknowledged.per_second(rows), 0).compared(),
        Figure::new("rows/s stored", stored.per_second(rows), 0).compared(),
        verify(target, fleet, 0..rows)?,
        Figure::new("file, MB", file.as_file().metadata()?.len() as f64 / 1e6, 0),
    ];
    figures.extend(cost.cpu());
    figures.extend(cost.memory());
    if let Some(importer) = acknowledged.answer {
        figures.push(Figure::new("CPU of the importer besides, s", importer.cpu_seconds, 1));
        let peak_mb = importer.peak_resident_bytes as f64 / 1e6;
        figures.push(Figure::new("peak memory of the importer besides, MB", peak_mb, 0));
    }
    Ok(figures)
}
