//! Commands and configuration. Thin.

mod client;
mod completions;
mod config;
mod delete;
mod demo;
mod doctor;
mod hints;
mod import;
mod migrate;
mod mongodb_uri;
mod query;
mod reload;
mod serve;
mod sockets;
mod token;

use clap::Parser;

/// Sensor readings in over HTTP and UDP, hourly buckets in MongoDB
#[derive(Parser)]
#[command(name = "weir", version)]
enum Command {
    /// Take readings and answer queries
    Serve(serve::Args),
    /// Ask a running weir for readings or statistics
    Query(Box<query::Args>),
    /// Ask a running weir to remove a sensor's values
    Delete(Box<delete::Args>),
    /// Print a token for a device or a person
    Token(token::Args),
    /// Send the readings in files to a running weir
    Import(Box<import::Args>),
    /// Copy MongoDB collections of readings into buckets
    Migrate(Box<migrate::Args>),
    /// Check the settings, the data directory and any MongoDB database, changing nothing
    Doctor(doctor::Args),
    /// Print the URI of the MongoDB that a running weir runs itself, with its password
    MongodbUri(mongodb_uri::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

pub fn run() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Serve(args) => serve::run(&args),
        Command::Query(args) => query::run(&args),
        Command::Delete(args) => delete::run(&args),
        Command::Token(args) => token::run(&args),
        Command::Import(args) => import::run(&args),
        Command::Migrate(args) => migrate::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::MongodbUri(args) => mongodb_uri::run(&args),
        Command::Completions(args) => completions::run(&args),
    }
}
