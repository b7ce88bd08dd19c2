//! Runs weir and its peers side by side on loopback, and prints the results as Markdown.

mod machine;
mod options;
mod table;
mod target;
mod workload;

use anyhow::{Context, Result};
use clap::Parser;

use options::Options;
use table::{Figure, Table};
use target::{Kind, Launcher, Target};
use workload::{
    Workload, bulk, history, import, json, late, listings, live, million, posts, queries, restart, rivers,
    udp,
};

/// The same as weir's, for the empty handler's sake.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(address) = options.serve_empty_handler {
        return target::empty_handler::serve(address);
    }
    let launcher = Launcher::prepare(&options)?;
    println!("{}", machine::describe()?);
    for &workload in &options.workloads {
        let table = measure(workload, &options, &launcher)?;
        println!("\n{table}");
    }
    Ok(())
}

fn measure(workload: Workload, options: &Options, launcher: &Launcher) -> Result<Table> {
    let runs = if workload.loads_once() { 1 } else { options.runs(workload) };
    let mut table = Table::new(workload.describe(options));
    let csv = (workload == Workload::Import).then(|| import::Csv::write(options)).transpose()?;
    // Targets take turns, so that a slow spell on the machine doesn't fall on just one.
    for run in 1..=runs {
        for &kind in options.targets.iter().filter(|&&kind| workload.suits(kind, options)) {
            let label = format!("{workload:?}, {kind}, run {run} of {runs}");
            let (target, figures) =
                run_once(workload, kind, options, launcher, csv.as_ref()).with_context(|| label.clone())?;
            let summary: Vec<_> = figures.iter().map(Figure::to_string).collect();
            eprintln!("{label}: {}", summary.join("; "));
            table.add(kind, target.describe(workload)?, figures);
        }
    }
    Ok(table)
}

fn run_once(
    workload: Workload,
    kind: Kind,
    options: &Options,
    launcher: &Launcher,
    csv: Option<&import::Csv>,
) -> Result<(Box<dyn Target>, Vec<Figure>)> {
    let fresh = || launcher.start(kind, workload);
    let mut target = fresh()?;
    let figures = match workload {
        Workload::Bulk => bulk::run(&*target, options),
        Workload::Posts => posts::run(&*target, options, &launcher.access),
        Workload::Live => live::run(&*target, options),
        Workload::Queries => queries::run(&mut *target, options),
        Workload::Listings => listings::run(&mut *target, options, fresh),
        Workload::Json => json::run(&*target, options, fresh),
        Workload::Import => import::run(&*target, csv.expect("written for this workload")),
        Workload::Udp => udp::run(&*target, options),
        Workload::Million => million::run(&mut *target, options),
        Workload::Rivers => rivers::run(&*target, options),
        Workload::Late => late::run(&*target, options),
        Workload::Restart => restart::run(&mut *target, options),
        Workload::History => history::run(&*target, options, fresh),
    };
    let figures = figures.inspect_err(|_| eprintln!("{}", target.process().tail()))?;
    Ok((target, figures))
}
