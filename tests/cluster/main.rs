//! Beyond one machine: several weirs, replica sets and shards, all real and on loopback.

#[path = "../support/mod.rs"]
mod support;

mod instances;
mod replication;
mod servers;
mod sharding;
mod weirs;
