//! The audit itself: it must tell each kind of wrong document from the others.

use anyhow::Result;
use weir_load_tests::faults::{Rig, Samples};
use weir_load_tests::ledger::{Finding, Ledger, Shape};
use weir_load_tests::mongodb::bson::{Bson, Document};

use crate::support::Site;

#[test]
fn tampered_documents_are_caught() -> Result<()> {
    let site = Site::start()?;
    let weir = site.weir.http();
    let mut ledger = Ledger::new(Shape { sensors: 2, ..Shape::default() });
    ledger.send_acknowledged(&[weir], 3)?;
    ledger.verify(&[weir], &site.buckets())?;
    let earlier = site.documents()?;
    ledger.send_acknowledged(&[weir], 10)?;
    ledger.verify(&[weir], &site.buckets())?;
    ledger.audit_query(weir)?.clean()?;
    let documents = site.documents()?;

    let findings = |tamper: &dyn Fn(&mut Vec<Document>)| -> Result<Vec<Finding>> {
        let (copy, mut documents) = (site.database.collection("copy"), documents.clone());
        tamper(&mut documents);
        copy.drop().run()?;
        copy.insert_many(documents).run()?;
        Ok(ledger.audit(&copy)?.findings.into_keys().collect())
    };
    let set = |path: &[&str], value: Bson| {
        findings(&|all| {
            let parents = path[..path.len() - 1].iter();
            let parent = parents.fold(&mut all[0], |outer, key| outer.get_document_mut(key).unwrap());
            match parent.get_mut(path[path.len() - 1]).unwrap() {
                Bson::Array(values) => values[1] = value.clone(),
                other => *other = value.clone(),
            }
        })
    };
    let continuation = |all: &mut Vec<Document>| {
        all.push(all[0].clone());
        let id = format!("{}#0001", all[0].get_str("_id").unwrap());
        all[0].insert("_id", id);
    };
    assert_eq!(findings(&|_| ())?, []);
    assert_eq!(findings(&|all| _ = all.pop())?, [Finding::Lost]);
    assert_eq!(findings(&continuation)?, [Finding::Doubled]);
    assert_eq!(findings(&|all| all.clone_from(&earlier))?, [Finding::Lost, Finding::Undone]);
    assert_eq!(set(&["values", "flow"], 0.5.into())?, [Finding::Invented, Finding::WrongStatistics]);
    assert_eq!(set(&["stats", "flow", "max"], 0.5.into())?, [Finding::WrongStatistics]);
    assert_eq!(set(&["offset_ms"], (-1).into())?, [Finding::Lost, Finding::Malformed]);
    Ok(())
}

#[test]
fn documents_of_both_kinds_side_by_side_hold_each_value_once() -> Result<()> {
    let large_hour =
        Shape { sensors: 1, step_ms: 5, text_bytes: 48_000, readings_per_request: 2, ..Shape::default() };
    for shape in [Shape { readings_per_request: 5, ..Shape::default() }, large_hour] {
        let mut rig = Rig::start(crate::weir(), shape, Samples::Mixed)?;
        for _ in 0..2 {
            rig.send(50)?;
            rig.verify()?;
            rig.restart()?;
            // Too few corrections to reach every document.
            rig.send(1)?;
            let report = rig.verify()?;
            assert!((1..report.documents).contains(&report.packed), "{report:?}");
            assert_eq!(report.continuations > 0, shape.text_bytes > 0);
            rig.ledger.audit_query(&rig.http)?.clean()?;
        }
    }
    Ok(())
}
