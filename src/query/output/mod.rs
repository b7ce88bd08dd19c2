//! Rows to bytes in each format, sent on in chunks as they fill.

mod parquet;
mod prometheus;
mod rows;
mod text;

use std::sync::Arc;

use bytes::Bytes;
use jiff::tz::TimeZone;
use smol_str::SmolStr;
use tokio::sync::mpsc;

use super::QueryError;
use super::context::YieldCounter;
use crate::bucket::Point;
use crate::memory_budget::{Account, Reservation};
pub use rows::{Head, Layout, MAX_COLUMNS, Rows};

/// The work for one row, counted in values.
const ROW_WORK: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Json,
    Ndjson,
    Csv,
    Parquet,
    Prometheus,
}

impl Format {
    pub const NAMES: [(&str, Self); 5] = [
        ("json", Self::Json),
        ("ndjson", Self::Ndjson),
        ("csv", Self::Csv),
        ("parquet", Self::Parquet),
        ("prometheus", Self::Prometheus),
    ];

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Ndjson => "application/x-ndjson",
            Self::Csv => "text/csv; charset=utf-8",
            Self::Parquet => "application/vnd.apache.parquet",
            Self::Prometheus => "text/plain; version=0.0.4; charset=utf-8",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Name,
    Time,
    Count,
    Number,
    /// A number or text.
    Mixed,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: SmolStr,
    pub kind: Kind,
}

impl Column {
    pub fn new(name: impl Into<SmolStr>, kind: Kind) -> Self {
        Self { name: name.into(), kind }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Null,
    Name(SmolStr),
    Time(i64),
    Count(u64),
    Number(f64),
    Text(Arc<String>),
}

impl From<&Point> for Cell {
    fn from(point: &Point) -> Self {
        match point {
            Point::Number(_, number, ..) => Self::Number(*number),
            Point::Text(_, text, ..) => Self::Text(text.clone()),
        }
    }
}

impl From<Option<&SmolStr>> for Cell {
    fn from(name: Option<&SmolStr>) -> Self {
        name.cloned().map_or(Self::Null, Self::Name)
    }
}

pub type Chunks = mpsc::Sender<Result<Bytes, QueryError>>;

/// Where an answer goes, and in what form.
pub struct Output {
    pub format: Format,
    pub zone: TimeZone,
    /// Whether no time can have a fraction of a second.
    pub has_whole_seconds: bool,
    pub chunks: Chunks,
    pub memory: Account,
    /// Follow `rows` in a JSON answer.
    pub notes: serde_json::Map<String, serde_json::Value>,
}

enum Encoder {
    Text(text::Encoder),
    Parquet(Box<parquet::Encoder>),
    Prometheus(prometheus::Encoder),
}

pub struct Table {
    encoder: Encoder,
    output: Output,
    reservation: Reservation,
    yield_counter: YieldCounter,
}

impl Table {
    pub fn new(output: Output, columns: Vec<Column>) -> Result<Self, QueryError> {
        let encoder = match output.format {
            Format::Parquet => {
                Encoder::Parquet(parquet::Encoder::new(&columns, output.memory.buffer_bytes())?.into())
            }
            Format::Prometheus => Encoder::Prometheus(prometheus::Encoder::new()),
            format => Encoder::Text(text::Encoder::new(
                format,
                output.zone.clone(),
                output.has_whole_seconds,
                &columns,
            )),
        };
        let reservation = output.memory.create_reservation();
        Ok(Self { encoder, output, reservation, yield_counter: YieldCounter::default() })
    }

    #[inline]
    pub fn push(&mut self, cells: &[Cell]) {
        self.push_sparse(cells, 0..cells.len());
    }

    /// All of `cells` are null except those at `indexes`.
    #[inline]
    pub fn push_sparse(&mut self, cells: &[Cell], indexes: impl Iterator<Item = usize>) {
        match &mut self.encoder {
            Encoder::Text(encoder) => encoder.push(cells),
            Encoder::Parquet(encoder) => encoder.push(cells, indexes),
            Encoder::Prometheus(encoder) => encoder.push(cells),
        }
    }

    /// Sends a chunk if there is one, and so waits for a slow client. Call it between rows, also after one that
    /// is left out.
    #[inline]
    pub async fn pace(&mut self) -> Result<(), QueryError> {
        let is_full = match &self.encoder {
            Encoder::Text(encoder) => encoder.is_full(),
            Encoder::Parquet(encoder) => {
                self.reservation.resize(encoder.estimate_bytes()).await?;
                encoder.is_full()
            }
            Encoder::Prometheus(encoder) => {
                self.reservation.resize(encoder.estimate_bytes()).await?;
                encoder.is_full()
            }
        };
        if is_full {
            Box::pin(self.send_chunk()).await?;
        }
        self.yield_counter.add_work(ROW_WORK).await;
        Ok(())
    }

    async fn send_chunk(&mut self) -> Result<(), QueryError> {
        let chunk = match &mut self.encoder {
            Encoder::Text(encoder) => encoder.take(),
            Encoder::Parquet(encoder) => encoder.take().await?,
            Encoder::Prometheus(encoder) => encoder.take(),
        };
        send(&self.output, chunk).await?;
        // With a quick client nothing here waits.
        tokio::task::yield_now().await;
        Ok(())
    }

    pub async fn finish(self) -> Result<(), QueryError> {
        let chunk = match self.encoder {
            Encoder::Text(encoder) => encoder.finish(&self.output.notes),
            Encoder::Parquet(encoder) => encoder.finish().await?,
            Encoder::Prometheus(encoder) => encoder.finish(),
        };
        drop(self.reservation);
        send(&self.output, chunk).await
    }
}

/// Sends `chunk` in pieces of a bounded size, so that the queue to the client holds little.
async fn send(output: &Output, chunk: Vec<u8>) -> Result<(), QueryError> {
    let send = async |bytes| output.chunks.send(Ok(bytes)).await.map_err(|_| QueryError::Abandoned);
    if chunk.len() <= 2 * text::CHUNK_BYTES {
        return send(chunk.into()).await;
    }
    let mut reservation = output.memory.create_reservation();
    reservation.resize(chunk.len()).await?;
    for piece in chunk.chunks(2 * text::CHUNK_BYTES) {
        send(Bytes::copy_from_slice(piece)).await?;
    }
    Ok(())
}
