//! `GET /v1/buckets`: statistics for each step of time, by sensor or by location.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use itertools::Itertools;
use jiff::tz::TimeZone;
use smol_str::SmolStr;

use super::QueryError;
use super::bins::{Group, Groups};
use super::bucket_rows::BucketRows;
use super::context::Context;
use super::fill::{Fill, Filler, Row};
use super::hours::Need;
use super::output::{Column, Kind, Layout, MAX_COLUMNS, Output, Rows};
use super::params::{Params, invalid, parse_duration_ms};
use super::rollup::{Rollup, RollupOptions};
use super::selection::Selection;
use super::spans::list_sensors;
use super::step::{Grid, Step};
use super::summary::Statistic;
use super::survey::Survey;
use super::threshold::Threshold;
use crate::memory_budget::Reservation;
use crate::reading::time::{DAY_MS, EARLIEST_MS};

const MAX_STATISTICS: usize = 64;
const DEFAULT_MAX_GAP_MS: i64 = DAY_MS;
/// A location's entry in the tree that lists its sensors.
const LOCATION_BYTES: usize = 96;

pub struct Buckets {
    selection: Selection,
    /// Its statistics are the columns, and then the subjects of the thresholds.
    options: RollupOptions,
    fill: Option<Fill>,
    layout: Layout,
    columns: Vec<Column>,
    thresholds: Vec<Threshold<Statistic>>,
}

impl Buckets {
    pub fn parse(params: &mut Params, zone: &TimeZone) -> Result<Self, QueryError> {
        let selection = Selection::parse(params, zone)?;
        let step = params.one(
            "step",
            "Minutes, hours, days, weeks or months: 15m, 6h, 1d, 1w, 1mo. By default, 1h.",
            Step::parse,
        )?;
        let by = params.choice(
            "by",
            "`location` combines each location's sensors.",
            &[("sensor", false), ("location", true)],
        )?;
        let fill = params.choice(
            "fill",
            "Adds rows, with a count of 0, for steps without numbers.",
            &Fill::NAMES,
        )?;
        let max_gap_ms = params.one(
            "max_gap",
            "With fill=previous: how long values hold after their sensor's last reading. By default, 24h.",
            |text| match parse_duration_ms(text)? {
                ..=0 => Err(format!("{text:?} is not a positive duration")),
                duration_ms => Ok(duration_ms),
            },
        )?;
        if max_gap_ms.is_some() && fill != Some(Fill::Previous) {
            return Err(invalid("max_gap", "it applies only with fill=previous"));
        }
        let asked = params.all(
            "stats",
            "More columns, separated by commas: stddev, increase, resets, change, median, or a percentile \
             such as p95. In the wide layout, all the statistics to show; by default, mean.",
            |list| {
                list.split(',')
                    .map(|name| Ok((name.to_owned(), Statistic::parse(name)?)))
                    .collect::<Result<Vec<_>, String>>()
            },
        )?;
        let thresholds = Threshold::parse_all(
            params,
            "Keeps the rows that meet a condition such as max>5.",
            Statistic::parse,
        )?;
        let layout = Layout::parse(params)?;

        let standard = Statistic::STORED.iter().filter(|(_, statistic)| {
            layout == Layout::Long || asked.is_empty() && *statistic == Statistic::Mean
        });
        let shown = standard.map(|&(name, statistic)| (name.to_owned(), statistic)).chain(asked.concat());
        let (mut columns, mut statistics) = (Vec::new(), Vec::new());
        for (name, statistic) in shown.unique_by(|(name, _)| name.clone()) {
            columns.push(Column::new(
                name,
                if matches!(statistic, Statistic::Count | Statistic::Resets) {
                    Kind::Count
                } else {
                    Kind::Number
                },
            ));
            statistics.push(statistic);
        }
        statistics.extend(thresholds.iter().map(|threshold| threshold.subject));
        if statistics.len() > MAX_STATISTICS {
            return Err(invalid("stats", format!("the limit is {MAX_STATISTICS} statistics and conditions")));
        }
        let options = RollupOptions {
            grid: Grid { step: step.unwrap_or(Step::HOUR), zone: zone.clone() },
            statistics,
            is_by_location: by.unwrap_or(false),
            has_fill: fill.is_some(),
            max_gap_ms: (fill == Some(Fill::Previous)).then(|| max_gap_ms.unwrap_or(DEFAULT_MAX_GAP_MS)),
            requires_rows: fill.is_some() && !selection.sensors.is_empty(),
        };
        Ok(Self { selection, options, fill, layout, columns, thresholds })
    }

    pub fn columns(&self) -> Vec<Column> {
        Rows::long_columns(!self.options.is_by_location, &self.columns)
    }

    pub async fn run(self, context: &Context, output: Output) -> Result<(), QueryError> {
        // A sensor's value may hold in the range although its last reading is before it.
        let times = self.selection.times();
        let listed_from_ms = (times.start - self.options.max_gap_ms.unwrap_or(0)).max(EARLIEST_MS);
        let sensors = list_sensors(context, &self.selection.with_times(listed_from_ms..times.end)).await?;
        let fields = match self.layout {
            Layout::Long => None,
            Layout::Wide if self.fill.is_some() => Some(self.list_filled_fields(context, &sensors).await?),
            Layout::Wide => {
                Some(Survey::take(context, &sensors, &self.selection, Need::Counts).await?.numeric_fields())
            }
        };
        let mut writer = Writer {
            query: &self,
            out: BucketRows {
                rows: Rows::new(output, !self.options.is_by_location, &self.columns, fields)?,
                columns: &self.columns,
                thresholds: &self.thresholds,
                statistics: &self.options.statistics,
                sensor: None,
                group_location: None,
                values: Vec::new(),
            },
            filler: Filler::default(),
            filler_memory: context.memory.create_reservation(),
        };
        if self.options.is_by_location {
            self.write_locations(context, sensors, &mut writer).await?;
        } else {
            self.write_sensors(context, &sensors, &mut writer).await?;
        }
        writer.out.rows.finish().await
    }

    /// The columns of the wide layout, with the fields that have only filled rows.
    async fn list_filled_fields(
        &self,
        context: &Context,
        sensors: &[SmolStr],
    ) -> Result<Vec<Column>, QueryError> {
        let mut fields = BTreeSet::from_iter(self.selection.fields.iter().cloned());
        if fields.is_empty() {
            let grid = Grid { step: Step::LONGEST, zone: TimeZone::UTC };
            let options =
                RollupOptions { grid, statistics: Vec::new(), is_by_location: false, ..self.options.clone() };
            let mut rollup = Rollup::new(context, self.selection.clone(), sensors, options);
            for sensor in sensors {
                let mut groups = Groups::for_sensor();
                rollup.start_sensor(sensor);
                while fields.len() <= MAX_COLUMNS {
                    let has_more = rollup.add_next(&mut groups).await?;
                    std::mem::take(&mut groups.all)
                        .into_values()
                        .for_each(|it| fields.extend(it.into_field_names()));
                    if !has_more {
                        break;
                    }
                }
            }
        }
        Ok(fields.into_iter().map(|field| Column::new(field, Kind::Number)).collect())
    }

    async fn write_sensors(
        &self,
        context: &Context,
        sensors: &[SmolStr],
        writer: &mut Writer<'_>,
    ) -> Result<(), QueryError> {
        let mut rollup = Rollup::new(context, self.selection.clone(), sensors, self.options.clone());
        let mut reservation = context.memory.create_reservation();
        for sensor in sensors {
            let mut groups = Groups::for_sensor();
            rollup.start_sensor(sensor);
            writer.out.sensor = Some(sensor.clone());
            while rollup.add_next(&mut groups).await? {
                reservation.resize(groups.estimate_bytes()).await?;
                // A field's next numbers may never come, so bins can't wait for them without a limit.
                if groups.estimate_bytes() > context.memory.buffer_bytes() / 4 {
                    Box::pin(rollup.resolve_resets(&mut groups)).await?;
                }
                if let Some((group, until_ms)) =
                    groups.all.values_mut().next().zip(rollup.get_complete_until())
                {
                    writer.write_steps(group, until_ms).await?;
                }
            }
            for group in groups.all.into_values() {
                writer.write_group(group, i64::MAX).await?;
            }
            writer.finish_group().await?;
        }
        Ok(())
    }

    /// A location's bins stay open until all of its sensors are read. The first pass reads every sensor, and keeps
    /// as many locations as fit in memory. Each later pass reads only the sensors of the next locations, or a
    /// stretch of time of one location.
    async fn write_locations(
        &self,
        context: &Context,
        mut sensors: Vec<SmolStr>,
        writer: &mut Writer<'_>,
    ) -> Result<(), QueryError> {
        let (mut sensors_by_location, mut is_first_pass) = (BTreeMap::new(), true);
        let (mut selection, end_ms) = (self.selection.clone(), self.selection.times().end);
        let mut groups = Groups::for_locations(SmolStr::default(), None, end_ms);
        let mut reservations = [(); 2].map(|()| context.memory.create_reservation());
        loop {
            let members = std::mem::take(&mut is_first_pass).then_some(&mut sensors_by_location);
            self.read_pass(context, &selection, &sensors, &mut groups, members, &mut reservations).await?;
            let pass_end_ms = groups.end_ms;
            let location_count = groups.all.len().max(1);
            let has_spare_memory = groups.estimate_bytes() < context.memory.buffer_bytes() / 2;
            let (first_location, end_location) = groups.get_locations();
            let first_step_ms = groups.find_first_step().unwrap_or(selection.times().start);
            for (name, group) in groups.all {
                writer.out.group_location = Some(name).filter(|name| !name.is_empty());
                writer.write_group(group, pass_end_ms).await?;
                if pass_end_ms == end_ms {
                    writer.finish_group().await?;
                }
            }

            // The next pass covers as much as this one kept, or twice that if memory was to spare.
            let growth = if has_spare_memory { 2 } else { 1 };
            if pass_end_ms < end_ms {
                let next_end_ms = end_ms.min(pass_end_ms + growth * (pass_end_ms - first_step_ms));
                let next_end_ms = end_ms.min(self.options.grid.bin(next_end_ms - 1).end);
                selection = self.selection.with_times(pass_end_ms..next_end_ms);
                groups = Groups::for_locations(first_location, end_location, next_end_ms);
            } else {
                // A last stretch without readings has no group.
                writer.finish_group().await?;
                let Some(first_location) = end_location else { return Ok(()) };
                let mut remaining = sensors_by_location.range(first_location.clone()..).map(|(name, _)| name);
                let end_location = remaining.nth(growth as usize * location_count).cloned();
                selection = self.selection.clone();
                groups = Groups::for_locations(first_location, end_location, end_ms);
            }
            let (first_location, end_location) = groups.get_locations();
            let locations =
                (Bound::Included(first_location), end_location.map_or(Bound::Unbounded, Bound::Excluded));
            sensors =
                sensors_by_location.range(locations).flat_map(|(_, members)| members).cloned().collect();
            sensors.sort_unstable();
            sensors.dedup();
        }
    }

    /// Adds `sensors` to `groups`, and to the lists of their locations in `members`.
    async fn read_pass(
        &self,
        context: &Context,
        selection: &Selection,
        sensors: &[SmolStr],
        groups: &mut Groups,
        mut members: Option<&mut BTreeMap<SmolStr, Vec<SmolStr>>>,
        [groups_memory, members_memory]: &mut [Reservation; 2],
    ) -> Result<(), QueryError> {
        let requires_rows = self.options.requires_rows && selection.from_ms == self.selection.from_ms;
        let options = RollupOptions { requires_rows, ..self.options.clone() };
        let mut rollup = Rollup::new(context, selection.clone(), sensors, options);
        let (max_bytes, mut member_capacity) = (context.memory.buffer_bytes(), 0);
        for sensor in sensors {
            let mut has_more = true;
            rollup.start_sensor(sensor);
            while has_more {
                has_more = rollup.add_next(groups).await?;
                if groups.estimate_bytes() > max_bytes {
                    groups.shrink_to(max_bytes * 3 / 4);
                }
                groups_memory.resize(groups.estimate_bytes()).await?;
            }
            let visited_locations = std::mem::take(&mut groups.visited_locations);
            if let Some(members) = &mut members {
                for location in visited_locations.into_iter().sorted_unstable().dedup() {
                    let list = members.entry(location).or_default();
                    member_capacity -= list.capacity();
                    list.push(sensor.clone());
                    member_capacity += list.capacity();
                }
                members_memory
                    .resize(members.len() * LOCATION_BYTES + member_capacity * size_of::<SmolStr>())
                    .await?;
            }
        }
        Ok(())
    }
}

/// Turns finished bins into rows.
struct Writer<'a> {
    query: &'a Buckets,
    out: BucketRows<'a>,
    filler: Filler,
    filler_memory: Reservation,
}

impl Writer<'_> {
    /// Writes the bins that end by `until_ms`, or gives them to the filler.
    async fn write_steps(&mut self, group: &mut Group, until_ms: i64) -> Result<(), QueryError> {
        let Buckets { options, fill, .. } = self.query;
        while let Some(bins) = group.pop_step(until_ms) {
            for ((time_ms, location), bin) in bins {
                for (field, mut summary) in bin.into_fields() {
                    let values = options.statistics.iter().map(|&statistic| summary.get(statistic));
                    if fill.is_some() {
                        let row = Row { time_ms, location: location.clone(), values: values.collect() };
                        self.filler.add_row(&field, row)?;
                        self.filler_memory.resize(self.filler.bytes).await?;
                        self.out.rows.pace().await?;
                    } else {
                        self.out.values.clear();
                        self.out.values.extend(values);
                        self.out.write_row(location.as_ref(), time_ms, &field).await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Writes what is left of a pass that ends at `end_ms`.
    async fn write_group(&mut self, mut group: Group, end_ms: i64) -> Result<(), QueryError> {
        self.write_steps(&mut group, i64::MAX).await?;
        self.filler.add_group(group, end_ms).await;
        Ok(self.filler_memory.resize(self.filler.bytes).await?)
    }

    /// Call it after the last pass of a sensor or location.
    async fn finish_group(&mut self) -> Result<(), QueryError> {
        let Buckets { selection, options, fill, .. } = self.query;
        if let Some(fill) = *fill {
            std::mem::take(&mut self.filler)
                .write_rows(fill, selection, &options.grid, &mut self.out)
                .await?;
        }
        self.out.rows.pace().await
    }
}
