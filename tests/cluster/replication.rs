//! A replica set of three. Every URI here asks for the weakest settings, which must make no difference.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use weir_load_tests::ledger::{Ledger, Shape, flush};
use weir_load_tests::mongodb::bson::{Document, doc};
use weir_load_tests::mongodb::change_stream::event::OperationType;
use weir_load_tests::{Weir, WeirBuilder, eventually};

use crate::servers::{Member, ReplicaSet, admin, buckets};
use crate::weirs::{self, await_progress, await_rise, flushing, level, level_of, send};

const WEAK: &str = "readPreference=secondary&readConcernLevel=local&w=1&journal=false";

fn builder(set: &ReplicaSet, options: &str) -> WeirBuilder {
    weirs::builder(&format!("{}&{WEAK}{options}", set.uri())).env("WEIR_STORE_TIMEOUT", "2s")
}

/// Returns once it has made the collection, which needs a majority.
fn start_weir(set: &ReplicaSet, options: &str) -> Result<Weir> {
    let weir = builder(set, options).start()?;
    eventually("the index is made", || {
        Ok(buckets(&set.client()?).list_index_names().run().is_ok_and(|names| names.len() == 2))
    })?;
    Ok(weir)
}

fn stop_replication(set: &ReplicaSet) -> Result<Vec<impl Drop + use<>>> {
    set.members[1..].iter().map(|member| member.fail("stopReplProducer", doc! {})).collect()
}

#[test]
fn a_primary_killed_under_load_loses_nothing_and_a_change_stream_sees_every_flush() -> Result<()> {
    let mut set = ReplicaSet::of_three()?;
    let (weir, buckets) = (start_weir(&set, "")?, buckets(&set.client()?));
    let start = buckets.watch().run()?.resume_token().context("the change stream has no token")?;
    let (https, mut ledger) = ([weir.http()], Ledger::new(Shape { step_ms: 5000, ..Shape::default() }));
    ledger.load_during(&https, |load| {
        flushing(&https, || {
            await_progress(weir.http(), load)?;
            set.members[0].mongod.kill()?;
            await_rise(weir.http(), "weir_flush_failures_total", 1.0)?;
            set.elect()?;
            await_progress(weir.http(), load)?;
            await_progress(weir.http(), load)
        })
    })?;
    ledger.verify(&https, &buckets)?;
    assert_eq!(ledger.tally().refused + ledger.tally().unanswered, 0);
    weirs::assert_nothing_was_set_aside(&weir);

    let id = |document: &Document| document.get_str("_id").map(str::to_owned);
    let stored = buckets.find(doc! {}).run()?.map(|found| Ok((id(found.as_ref().unwrap())?, found?)));
    let (stored, mut mirror) = (stored.collect::<Result<BTreeMap<_, _>>>()?, BTreeMap::new());
    let mut changes = buckets.watch().resume_after(start).run()?;
    eventually("the change stream has caught up", || {
        while mirror != stored
            && let Some(change) = changes.next_if_any()?
        {
            assert!(matches!(change.operation_type, OperationType::Insert | OperationType::Replace));
            let document = change.full_document.context("a change has no document")?;
            let rev = document.get_i32("rev")?;
            let earlier = mirror.insert(id(&document)?, document);
            assert_eq!(earlier.map_or(Ok(0), |it| it.get_i32("rev"))? + 1, rev);
        }
        Ok(mirror == stored)
    })
}

#[test]
fn writes_that_are_rolled_back_are_made_again() -> Result<()> {
    let mut set = ReplicaSet::of_three()?;
    let weir = start_weir(&set, "")?;
    let (https, mut ledger) = ([weir.http()], Ledger::new(Shape { step_ms: 5000, ..Shape::default() }));
    ledger.send_acknowledged(&https, 5)?;
    flush(weir.http())?;

    let stopped = stop_replication(&set)?;
    let newer = doc! { "updated_at": { "$gt": weir_load_tests::mongodb::bson::DateTime::now() } };
    let flushed = weir.http().metric("weir_buckets_flushed_total")?;
    ledger.send_acknowledged(&https, 5)?;
    eventually("the primary alone has a flush", || {
        assert_eq!(weir.http().post("/v1/flush", "")?.status, 503);
        Ok(buckets(&set.members[0].client).count_documents(newer.clone()).run()? > 0)
    })?;
    assert_eq!(weir.http().metric("weir_buckets_flushed_total")?, flushed);
    admin(&set.members[0].client, doc! { "fsync": 1 })?;
    set.members[0].mongod.kill()?;
    drop(stopped);
    set.elect()?;

    // The same revisions are now used again, for other contents.
    ledger.send_acknowledged(&https, 5)?;
    flush(weir.http())?;
    let deposed = &mut set.members[0];
    deposed.mongod.restart()?;
    eventually("the old primary has rolled buckets back", || {
        let output = deposed.mongod.process().output();
        Ok(output.lines().any(|line| line.contains("Rollback summary") && line.contains("weir.buckets")))
    })?;
    deposed.step_up()?;
    ledger.send_acknowledged(&https, 5)?;
    ledger.verify(&https, &buckets(&set.client()?))?;
    weirs::assert_nothing_was_set_aside(&weir);
    Ok(())
}

#[test]
fn queries_use_the_primary_and_go_on_while_flushes_wait_for_a_majority() -> Result<()> {
    let set = ReplicaSet::of_three()?;
    let weir = start_weir(&set, "&maxPoolSize=2")?;
    set.members.iter().try_for_each(Member::watch_reads)?;
    send(weir.http(), [level("stored", 1.0)])?;
    flush(weir.http())?;

    let _stopped = stop_replication(&set)?;
    send(weir.http(), [level("waiting", 2.0)])?;
    // Enough attempts to take every connection, if each kept one.
    flushing(&[weir.http()], || await_rise(weir.http(), "weir_flush_failures_total", 3.0))?;
    eventually("a query is answered", || Ok(level_of(weir.http(), "stored").ok() == Some(Some(1.0))))?;
    assert_eq!(weirs::rows(weir.http(), "/v1/sensors")?.len(), 2);
    let was_read: Result<Vec<_>> = set.members.iter().map(|member| Ok(member.reads()? > 0)).collect();
    assert_eq!(was_read?, [true, false, false]);
    Ok(())
}

#[test]
fn a_new_primary_that_is_behind_on_commits_is_not_believed() -> Result<()> {
    let set = ReplicaSet::of_three()?;
    let (weir, heir) = (start_weir(&set, "")?, &set.members[1]);
    let (weir, store) = (weir.http(), |value| {
        send(weir.http(), [level("a", value), level("b", value)])?;
        flush(weir.http())
    });
    store(1.0)?;
    let committed =
        doc! { "count": "buckets", "query": { "rev": 1 }, "readConcern": { "level": "majority" } };
    eventually("the heir knows that it is committed", || {
        Ok(heir.client.database("weir").run_command(committed.clone()).run()?.get_i32("n")? == 2)
    })?;
    // Widens the moment after an election in which majority reads miss the last confirmed writes.
    let behind = heir.fail("disableSnapshotting", doc! {})?;
    store(2.0)?;
    heir.step_up()?;

    send(weir, [level("a", 1.0)])?;
    let answers = flushing(&[weir], || [(); 3].map(|()| level_of(weir, "b").ok().flatten()));
    drop(behind);
    flush(weir)?;
    assert_eq!(level_of(weir, "a")?, Some(1.0), "the correction was taken for a repeat");
    assert!(!answers.contains(&Some(1.0)), "a query missed a flushed value");
    Ok(())
}
