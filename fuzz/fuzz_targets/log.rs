//! Writes a log, damages it and opens it again: the reader gives only what was written, in order,
//! and every record that lies before the damage.
#![no_main]

use std::fs;
use std::path::Path;

use weir::wal::Wal;

const MAX_BYTES: u64 = 1 << 20;

/// The records, each with the position of its end.
fn read(wal: &Wal) -> Vec<(Vec<u8>, u64)> {
    let mut reader = wal.reader();
    std::iter::from_fn(|| reader.next_record().unwrap().map(|record| (record.payload.to_vec(), record.end.0)))
        .collect()
}

fn append(dir: &Path, records: &[Vec<u8>]) -> Vec<(Vec<u8>, u64)> {
    let wal = Wal::open(dir, MAX_BYTES, || 1).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let synced: Vec<_> = records.iter().map(|record| wal.append(record.clone())).collect();
    synced.into_iter().for_each(|synced| runtime.block_on(synced).unwrap());
    read(&wal)
}

libfuzzer_sys::fuzz_target!(|input: (Vec<Vec<u8>>, u16, Vec<u8>, bool)| {
    let (mut records, at, garbage, is_cut) = input;
    records.retain(|record| !record.is_empty());
    let dir = tempfile::tempdir().unwrap();
    let written = append(dir.path(), &records);
    let Some(&(_, end)) = written.last() else { return };

    let files = fs::read_dir(dir.path()).unwrap().map(|entry| entry.unwrap().path());
    let file = files.filter(|path| path.extension().is_some_and(|it| it == "wal")).min().unwrap();
    let (mut bytes, at) = (fs::read(&file).unwrap(), usize::from(at) % (end as usize + 1));
    let until = if is_cut { bytes.len() } else { bytes.len().min(at + garbage.len()) };
    bytes.splice(at..until, garbage);
    fs::write(&file, bytes).unwrap();

    let mut found = append(dir.path(), &[b"later".to_vec()]);
    assert_eq!(found.pop().unwrap().0, b"later");
    let intact = written.partition_point(|&(_, end)| end <= at as u64);
    assert_eq!(found[..intact], written[..intact]);
    assert!(found.is_sorted_by_key(|&(_, end)| end) && found.iter().all(|record| written.contains(record)));
});
