//! The store and the buffer merged, rolled up, and streamed in each output format.
//!
//! `hours` is the one way to the data. `readings`, `buckets`, `latest` and `fleet` each make a route's
//! rows from it, and `output` encodes them.

mod bins;
mod bucket_rows;
mod buckets;
mod census;
mod context;
mod counter;
mod fill;
mod fleet;
mod history;
mod hold;
mod hours;
mod latest;
mod output;
mod params;
mod readings;
mod removal;
mod rollup;
mod selection;
mod sighting_set;
mod slices;
mod spans;
mod step;
mod summary;
mod survey;
mod threshold;

use std::io;
use std::sync::Arc;

use jiff::tz::TimeZone;

use crate::access::Scope;
use crate::ingest::{Incomplete, Ingest};
use crate::memory_budget::{MemoryBudget, MemoryError};
use crate::store::{ScanError, StoreError};
pub use census::census;
use context::Context;
pub use output::{Chunks, Column, Format, Kind};
use output::{Output, Rows};
pub use params::Parameter;
use params::Params;
pub use removal::Removal;

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    Incomplete(#[from] Incomplete),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Memory(#[from] MemoryError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the client has gone")]
    Abandoned,
}

impl QueryError {
    fn out_of_scope(what: &str, name: &str) -> Self {
        Self::Forbidden(format!("the {what} {name:?} is outside the token's scope"))
    }
}

impl From<ScanError> for QueryError {
    fn from(error: ScanError) -> Self {
        match error {
            ScanError::Store(error) => error.into(),
            ScanError::Memory(error) => error.into(),
        }
    }
}

impl From<parquet::errors::ParquetError> for QueryError {
    fn from(error: parquet::errors::ParquetError) -> Self {
        Self::Io(error.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Route {
    /// Statistics for each hour, or other step
    Buckets,
    /// The values as they were sent
    Readings,
    /// Each field's newest value
    Latest,
    /// Each sensor, with its location and when it was last heard
    Sensors,
    /// Each location, with how many sensors it has
    Locations,
}

impl Route {
    pub fn formats(self) -> &'static [(&'static str, Format)] {
        let [tabular @ .., _prometheus] = &Format::NAMES;
        if self == Self::Latest { &Format::NAMES } else { tabular }
    }

    pub fn path(self) -> String {
        format!("/v1/{self:?}").to_lowercase()
    }
}

enum Plan {
    Buckets(buckets::Buckets),
    Readings(readings::Readings),
    Latest(latest::Latest),
    Sensors(fleet::Sensors),
    Locations(Scope),
}

pub struct Query {
    plan: Plan,
    zone: TimeZone,
    pub format: Format,
    /// All that its route takes.
    pub parameters: Vec<Parameter>,
}

impl Query {
    pub fn parse(route: Route, query: &str, scope: Scope) -> Result<Self, QueryError> {
        let mut params = Params::parse(query, scope);
        let zone = selection::parse_zone(&mut params)?;
        let plan = match route {
            Route::Buckets => Plan::Buckets(buckets::Buckets::parse(&mut params, &zone)?),
            Route::Readings => Plan::Readings(readings::Readings::parse(&mut params, &zone)?),
            Route::Latest => Plan::Latest(latest::Latest::parse(&mut params, &zone)?),
            Route::Sensors => Plan::Sensors(fleet::Sensors::parse(&mut params)?),
            Route::Locations => Plan::Locations(params.scope.clone()),
        };
        let format = params.choice("format", "By default, json.", route.formats())?.unwrap_or(Format::Json);
        Ok(Self { plan, zone, format, parameters: params.finish()? })
    }

    /// In the long layout.
    pub fn columns(&self) -> Vec<Column> {
        match &self.plan {
            Plan::Buckets(buckets) => buckets.columns(),
            Plan::Readings(_) | Plan::Latest(_) => Rows::long_columns(true, &readings::value_column()),
            Plan::Sensors(_) => fleet::Sensors::columns(),
            Plan::Locations(_) => fleet::location_columns(),
        }
    }

    pub async fn run(
        self,
        ingest: Arc<Ingest>,
        budget: &Arc<MemoryBudget>,
        chunks: &Chunks,
    ) -> Result<(), QueryError> {
        let context = Context::open(&ingest, budget).await?;
        let output = Output {
            format: self.format,
            zone: self.zone,
            has_whole_seconds: matches!(self.plan, Plan::Buckets(_)),
            chunks: chunks.clone(),
            memory: context.memory.clone(),
            notes: Default::default(),
        };
        match self.plan {
            Plan::Buckets(buckets) => buckets.run(&context, output).await,
            Plan::Readings(readings) => readings.run(&context, output).await,
            Plan::Latest(latest) => latest.run(&context, output).await,
            Plan::Sensors(sensors) => sensors.run(&context, output).await,
            Plan::Locations(scope) => fleet::locations(&context, &scope, output).await,
        }
    }
}
