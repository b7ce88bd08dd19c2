use std::fs;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::frame::{HEADER_BYTES, MAGIC};
use super::*;

/// Segments are an eighth of this, so that a few records fill one.
const MAX_BYTES: u64 = 1600;

/// A record and where it ends.
type Entry = (Vec<u8>, Position);

struct Log {
    wal: Wal,
    dir: TempDir,
}

impl Log {
    fn of(records: &[Vec<u8>]) -> Self {
        let dir = TempDir::new().unwrap();
        let log = Self { wal: Wal::open(dir.path(), MAX_BYTES, read_clock).unwrap(), dir };
        records.iter().for_each(|record| _ = log.append(record).unwrap());
        log
    }

    fn append(&self, record: &[u8]) -> Result<Entry, AppendError> {
        block_on(self.wal.append(record.to_vec())).map(|()| (record.to_vec(), self.wal.end()))
    }

    fn reopen(&mut self) {
        self.wal = Wal::open(self.dir.path(), MAX_BYTES, read_clock).unwrap();
    }

    fn read(&self) -> Vec<Entry> {
        drain(&mut self.wal.reader())
    }

    fn segments(&self) -> Vec<(Position, PathBuf)> {
        let starts = segment::list(self.dir.path()).unwrap().into_iter();
        starts.map(|start| (start, segment::path(self.dir.path(), start))).collect()
    }

    fn kept_files(&self) -> usize {
        self.dir.path().read_dir().unwrap().count() - self.segments().len()
    }
}

fn read_clock() -> i64 {
    crate::reading::WriteTime::now().0
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

fn drain(reader: &mut Reader) -> Vec<Entry> {
    std::iter::from_fn(|| reader.next_record().unwrap().map(|record| (record.payload.to_vec(), record.end)))
        .collect()
}

fn span((record, end): &Entry) -> std::ops::Range<u64> {
    end.0 - (HEADER_BYTES + record.len()) as u64..end.0
}

/// Rich in what the scanner looks for after damage.
fn bytes(max_pieces: usize) -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![vec(any::<u8>(), 0..8), Just(MAGIC.to_vec()), Just(vec![0; 8])];
    vec(piece, 0..max_pieces).prop_map(|pieces| pieces.concat())
}

fn records() -> impl Strategy<Value = Vec<Vec<u8>>> {
    vec(bytes(8), 1..16)
}

#[derive(Clone, Debug)]
enum Step {
    Append(Vec<u8>),
    Release(Index),
    Reopen,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => bytes(60).prop_map(Step::Append),
        1 => any::<Index>().prop_map(Step::Release),
        1 => Just(Step::Reopen),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_log_holds_every_record_that_is_not_released(steps in vec(step(), 1..40)) {
        let (mut log, mut model) = (Log::of(&[]), Vec::new());
        let mut follower = log.wal.reader();
        for step in steps {
            match step {
                Step::Append(record) => match log.append(&record) {
                    Ok(entry) => {
                        prop_assert_eq!(&drain(&mut follower), std::slice::from_ref(&entry));
                        model.push(entry);
                    }
                    Err(_) => prop_assert!(log.wal.bytes() + (HEADER_BYTES + record.len()) as u64 > MAX_BYTES),
                },
                Step::Release(_) if model.is_empty() => {}
                Step::Release(index) => {
                    let through = index.get(&model).1;
                    log.wal.release(through).unwrap();
                    let start = log.wal.reader().position();
                    prop_assert!(start <= through && (start == through || through < log.wal.end()));
                    model.retain(|(_, end)| *end > start);
                }
                Step::Reopen => {
                    log.reopen();
                    follower = log.wal.reader();
                    prop_assert_eq!(&drain(&mut follower), &model);
                }
            }
            prop_assert_eq!(&log.read(), &model);
            let on_disk = log.segments().into_iter().map(|(_, file)| file.metadata().unwrap().len());
            prop_assert_eq!(on_disk.sum::<u64>(), log.wal.bytes());
        }
        prop_assert_eq!(log.kept_files(), 0);
    }

    #[test]
    fn a_tail_cut_at_any_byte_is_repaired(records in records(), cut: Index, junk in bytes(8)) {
        let mut log = Log::of(&records);
        let (mut model, (start, file)) = (log.read(), log.segments().pop().unwrap());
        let before = fs::read(&file).unwrap();
        let after = [&before[..cut.index(before.len() + 1)], &junk].concat();
        fs::write(file, &after).unwrap();
        let same = before.iter().zip(&after).take_while(|(a, b)| a == b).count();
        model.retain(|(_, end)| end.0 <= start.0 + same as u64);

        log.reopen();
        model.push(log.append(b"next").unwrap());
        log.reopen();
        prop_assert_eq!(log.read(), model);
        prop_assert_eq!(log.kept_files(), 0);
    }

    #[test]
    fn garbled_bytes_cost_only_their_own_records(records in records(), at: Index, flips in vec(1..=255u8, 1..40)) {
        let mut log = Log::of(&records);
        let (mut model, at) = (log.read(), at.index(log.wal.end().0 as usize) as u64);
        let (start, file) = log.segments().into_iter().rfind(|(start, _)| start.0 <= at).unwrap();
        let is_last = log.segments().last().unwrap().0 == start;
        let mut bytes = fs::read(&file).unwrap();
        let flipped = bytes[(at - start.0) as usize..].iter_mut().zip(flips).map(|(byte, flip)| *byte ^= flip);
        let until = at + flipped.count() as u64;
        fs::write(file, bytes).unwrap();
        model.retain(|entry| span(entry).end <= at || span(entry).start >= until);
        let is_tail = is_last && model.iter().all(|(_, end)| end.0 <= at);

        log.reopen();
        prop_assert_eq!(log.read(), model);
        log.wal.release(log.wal.end()).unwrap();
        prop_assert_eq!(log.kept_files(), usize::from(!is_tail));
    }

    #[test]
    fn arbitrary_files_hold_no_records(files in vec((0..400u64, bytes(60)), 1..4)) {
        let mut log = Log::of(&[]);
        for (start, contents) in files {
            fs::write(segment::path(log.dir.path(), Position(start)), contents).unwrap();
        }
        log.reopen();
        let entry = log.append(b"next").unwrap();
        prop_assert_eq!(log.read(), [entry]);
    }
}

#[test]
fn a_frame_counts_only_where_it_was_written() {
    let mut log = Log::of(&[b"old".to_vec(), b"new".to_vec()]);
    let (model, (_, file)) = (log.read(), log.segments().remove(0));
    let bytes = fs::read(&file).unwrap();
    fs::write(file, [&bytes, &bytes[..bytes.len() / 2]].concat()).unwrap();
    log.reopen();
    assert_eq!(log.read(), model);
}

#[test]
fn a_missing_segment_is_reported_and_the_rest_is_read() {
    let mut log = Log::of(&[vec![1; 300], vec![2; 300], vec![3; 300]]);
    let mut model = log.read();
    fs::remove_file(&log.segments()[1].1).unwrap();
    model.remove(1);
    log.reopen();
    assert_eq!((log.read(), log.kept_files()), (model, 1));
}

#[test]
fn records_larger_than_the_read_ahead_survive_damage_between_them() {
    let mut log = Log::of(&[]);
    log.wal = Wal::open(log.dir.path(), 1 << 30, read_clock).unwrap();
    let mut model = [1, 0xff, 3].map(|byte| log.append(&vec![byte; 300_000]).unwrap()).to_vec();
    let file = log.segments().remove(0).1;
    let mut bytes = fs::read(&file).unwrap();
    bytes[span(&model.remove(1)).start as usize + 5] ^= 1;
    fs::write(file, bytes).unwrap();
    log.reopen();
    assert!(log.read() == model);
}

#[test]
fn a_full_log_refuses_until_its_oldest_segment_is_released() {
    let log = Log::of(&vec![vec![0; 400 - HEADER_BYTES]; 4]);
    assert!(matches!(log.append(b"more"), Err(AppendError::Full(_))));
    assert!(log.wal.trouble().is_some());
    log.wal.release(log.wal.wanted_release().unwrap()).unwrap();
    assert!(log.wal.trouble().is_none() && log.append(b"more").is_ok());
}

#[test]
fn a_full_log_can_still_be_waited_for() {
    let log = Log::of(&[]);
    let queued = log.wal.append(vec![0; MAX_BYTES as usize]);
    log.append(&[]).unwrap();
    assert_eq!(log.read().len(), 2);
    block_on(queued).unwrap();
}

#[test]
fn other_files_are_left_alone() {
    let mut log = Log::of(&[b"record".to_vec()]);
    let model = log.read();
    fs::write(log.dir.path().join("2027.wal"), "someone's notes").unwrap();
    log.reopen();
    assert_eq!((log.read(), log.kept_files()), (model, 1));
}

#[test]
fn the_room_made_ahead_is_neither_a_record_nor_damage() {
    let dir = TempDir::new().unwrap();
    let mut log = Log { wal: Wal::open(dir.path(), 8 << 20, read_clock).unwrap(), dir };
    let room = |log: &Log| fs::metadata(&log.segments()[0].1).unwrap().len() - log.wal.bytes();
    let mut expected = vec![log.append(b"a trickle").unwrap(), log.append(&[7; 300 << 10]).unwrap()];
    assert_eq!(room(&log), 0);
    expected.push(log.append(b"small, in a long segment").unwrap());
    assert_eq!(room(&log), 256 << 10);
    expected.push(log.append(b"into the room").unwrap());
    log.wal = Wal::open(log.dir.path(), 8 << 20, read_clock).unwrap();
    expected.push(log.append(b"after it").unwrap());
    assert_eq!((log.read(), log.kept_files()), (expected, 0));
}

fn read_commit_times(wal: &Wal) -> Vec<i64> {
    let mut reader = wal.reader();
    std::iter::from_fn(|| Some(reader.next_record().unwrap()?.commit_time)).collect()
}

#[test]
fn commit_times_never_decrease_when_the_clock_steps_back_across_a_restart() {
    let dir = TempDir::new().unwrap();
    let clocks: [fn() -> i64; 4] = [|| 500, || 100, || 200, || 900];
    for (index, clock) in clocks.into_iter().enumerate() {
        let wal = Wal::open(dir.path(), MAX_BYTES, clock).unwrap();
        block_on(wal.append(b"record".to_vec())).unwrap();
        assert_eq!(read_commit_times(&wal), [500, 500, 500, 900][..=index]);
        if index == 1 {
            // A crash just after a new segment was created.
            fs::write(segment::path(dir.path(), wal.end()), "").unwrap();
        }
    }
}

#[test]
fn an_append_that_follows_another_logs_acknowledgement_gets_a_later_commit_time() {
    let logs = [Log::of(&[]), Log::of(&[])];
    logs.iter().cycle().take(100).for_each(|log| _ = log.append(b"").unwrap());
    let [first, second] = logs.map(|log| read_commit_times(&log.wal));
    assert!(itertools::interleave(first, second).is_sorted_by(|a, b| a < b));
}
