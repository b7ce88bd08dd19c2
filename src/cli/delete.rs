//! `weir delete`: asks a running weir to remove values.

use clap::ArgGroup;
use serde::Deserialize;

use super::client::{self, Client, Extent, Server};
use super::hints::UnconfirmedNames;
use crate::doctor::counted;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("range").args(["from", "to"]).required(true).multiple(true))]
pub struct Args {
    /// Whose values
    #[arg(long, value_name = "ID")]
    sensor: String,
    #[command(flatten)]
    extent: Extent,
    /// Only count the values
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    server: Server,
}

#[derive(Deserialize)]
struct Answer {
    status: String,
    values: u64,
    hours: u64,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let query = args.extent.query_string(&[
        ("sensor", std::slice::from_ref(&args.sensor)),
        ("dry_run", &[args.dry_run.to_string()]),
    ]);
    let client = Client::new(&args.server);
    let response = client.send(client.request("DELETE", &format!("/v1/readings?{query}")), ())?;
    if !response.status().is_success() {
        return Err(client::refusal(response));
    }
    let Answer { status, values, hours } = serde_json::from_reader(response.into_body().into_reader())?;

    let extent = format!("{} in {}", counted(values, "value"), counted(hours, "hour"));
    match status.as_str() {
        "deleted" => println!("Deleted {extent}."),
        "pending" => println!("Will delete {extent} as soon as MongoDB answers. Don't repeat this."),
        _ => println!("Would delete {extent}."),
    }
    if values == 0 {
        let sensors = std::slice::from_ref(&args.sensor);
        UnconfirmedNames::new(sensors, &args.extent.field).print_hints(
            &client,
            sensors,
            &args.extent.format_range_query(),
        );
    }
    Ok(())
}
