//! A data directory serves one weir, and its backlog one database.

use anyhow::Result;

use crate::{rig, weir};

#[test]
fn a_second_weir_is_refused() -> Result<()> {
    let mut rig = rig(weir())?;
    rig.send(5)?;
    let mut second = rig.weir.spawn_again()?;
    assert!(!second.wait()?.success());
    assert!(second.output().contains("another weir is already using it"), "{}", second.output());
    rig.send(5)?;
    rig.verify().map(drop)
}

#[test]
fn a_backlog_goes_elsewhere_only_when_that_is_confirmed() -> Result<()> {
    let mut rig = rig(weir())?;
    rig.mongod.kill()?;
    rig.send(5)?;
    let other = rig.proxy.uri() + "other";
    for (uri, collection) in [(other.as_str(), "buckets"), ("", "buckets"), (&rig.proxy.uri(), "other")] {
        let started =
            rig.weir.restart_with(|weir| weir.mongodb_uri(uri).env("WEIR_STORE_COLLECTION", collection));
        let refusal = started.unwrap_err().to_string();
        assert!(refusal.contains("--move-backlog") && refusal.contains(&rig.proxy.uri()), "{refusal}");
    }
    rig.weir.restart_with(|weir| weir.mongodb_uri(&other).arg("--move-backlog"))?;
    rig.mongod.restart()?;
    rig.database = rig.mongod.client()?.database("other");
    rig.verify().map(drop)
}

#[test]
fn a_clean_stop_leaves_the_directory_free_for_any_database() -> Result<()> {
    let mut rig = rig(weir())?;
    rig.send(5)?;
    assert!(rig.weir.terminate()?.success());
    rig.ledger.audit(&rig.buckets())?.clean()?;
    rig.weir.restart_with(|weir| weir.mongodb_uri(rig.proxy.uri() + "other"))
}
