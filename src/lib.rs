//! weir takes sensor readings over HTTP and UDP and stores one MongoDB document per sensor and hour.
//!
//! ```text
//! HTTP ─┐                  ┌─ answer, after fdatasync
//!       ├─ decode ─ wal ───┴─ buffer ─ flush ─ store
//! UDP  ─┘                        └──── query ───┘
//! ```
//!
//! To follow one reading: [`server`] receives it, [`decode`] puts it in a [`reading::Batch`], and
//! [`ingest`] appends that to the [`wal`]. From the log it is applied to its [`bucket`] in the
//! [`buffer`], which [`store`] later merges into MongoDB. [`query`] reads both.
//!
//! [`access`] says who may do which of these.
//!
//! Older data comes in through [`import`], which sends files to a server, and [`migrate`], which
//! merges other collections straight into the store.
//!
//! The library exists for the `weir` program and its tests. Its API is not stable.

pub mod access;
pub mod bucket;
pub mod buffer;
pub mod cli;
pub mod decode;
pub mod disk;
pub mod doctor;
pub mod import;
pub mod ingest;
pub mod memory_budget;
pub mod migrate;
pub mod query;
pub mod reading;
pub mod server;
pub mod spelling;
pub mod store;
pub mod wal;
