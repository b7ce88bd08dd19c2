//! What weir needs of the server: causally consistent reads, and a clock that agrees with this machine's.

use std::process::Command;

use anyhow::Result;
use weir_load_tests::mongodb::bson::{Document, doc};
use weir_load_tests::{Mongod, eventually};

use crate::clock::FakeClock;
use crate::support::PROGRAM;
use crate::{diagnose, run_doctor};

#[test]
fn a_server_that_rejects_a_causal_read_is_an_error() -> Result<()> {
    let options = ["--replSet", "set", "--oplogSize", "64", "--setParameter", "enableTestCommands=1"];
    let mongod = Mongod::start_with(&options)?;
    let client = mongod.client()?;
    let run_admin_command = |command| client.database("admin").run_command(command).run();
    run_admin_command(doc! { "replSetInitiate": {} })?;
    eventually("it is primary", || {
        Ok(run_admin_command(doc! { "hello": 1 })?.get_bool("isWritablePrimary")?)
    })?;
    let database = client.database("weir");
    database.run_command(doc! { "profile": 2 }).run()?;
    diagnose(&mongod.uri(), &[])?.faults(&[]);
    let causal_read = doc! {
        "command.find": "buckets",
        "command.readConcern.level": "majority",
        "command.readConcern.afterClusterTime": { "$type": "timestamp" },
    };
    assert_eq!(database.collection::<Document>("system.profile").count_documents(causal_read).run()?, 1);

    let failure = doc! { "failCommands": ["find"], "namespace": "weir.buckets", "errorCode": 115 };
    run_admin_command(doc! { "configureFailPoint": "failCommand", "mode": "alwaysOn", "data": failure })?;
    let diagnosis = diagnose(&mongod.uri(), &[])?;
    diagnosis.faults(&["connection"]);
    diagnosis.has("connection", "error", &["weir's read failed", "CommandNotSupported", "afterClusterTime"]);
    Ok(())
}

#[test]
fn clocks_over_a_second_apart_are_a_warning() -> Result<()> {
    let (mongod, clock) = (Mongod::start()?, FakeClock::build()?);
    for (offset_ms, expected) in
        [(300, None), (3000, Some("s ahead of MongoDB's")), (-3000, Some("s behind"))]
    {
        clock.set_offset_ms(offset_ms)?;
        let arguments = ["doctor", "--json", "--mongodb-uri", &mongod.uri()];
        let diagnosis = run_doctor(Command::new(PROGRAM).args(arguments).envs(clock.get_variables()))?;
        match expected {
            Some(phrase) => diagnosis.has("connection", "warning", &[phrase]),
            None => diagnosis.faults(&[]),
        }
    }
    Ok(())
}
