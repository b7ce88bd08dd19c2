use std::collections::HashSet;
use std::hash::BuildHasher;

use tempfile::TempDir;

use super::allocator::{AllocationError, MAX_LEASES, MAX_TRACKED_FIELDS};
use super::*;
use crate::reading::time::{DAY_MS, HOUR_MS};

/// Every other time in these tests is an offset from this.
const START_MS: i64 = 1_798_895_100_000;

struct Fixture {
    allocator: TimestampAllocator,
    directory: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        Self { allocator: TimestampAllocator::open(directory.path(), START_MS).unwrap(), directory }
    }

    fn restart(&mut self, now_ms: i64) {
        self.allocator = TimestampAllocator::open(self.directory.path(), START_MS + now_ms).unwrap();
    }

    /// Each reading is a string of one-letter fields.
    fn try_allocate(&mut self, now_ms: i64, readings: &[&str]) -> Vec<Result<i64, AllocationError>> {
        self.allocator.set_time(START_MS + now_ms);
        let allocate = |fields: &&str| self.allocator.allocate_time(b"s", &mut fields.as_bytes().chunks(1));
        let times = readings.iter().map(allocate).map(|time_ms| Ok(time_ms? - START_MS)).collect();
        self.allocator.save().unwrap();
        times
    }

    fn allocate(&mut self, now_ms: i64, readings: &[&str]) -> Vec<i64> {
        self.try_allocate(now_ms, readings).into_iter().map(Result::unwrap).collect()
    }

    fn allocate_for_sensor(&mut self, sensor: usize) -> i64 {
        self.allocator.allocate_time(&sensor.to_le_bytes(), &mut b"v".chunks(1)).unwrap() - START_MS
    }
}

#[test]
fn only_repeats_of_a_field_are_spaced() {
    let mut fixture = Fixture::new();
    assert_eq!(fixture.allocate(0, &["a", "b", "a", "ab", "c"]), [0, 0, 1, 2, 0]);
    assert_eq!(fixture.allocate(1, &["b", "c"]), [3, 1]);
    assert_eq!(fixture.allocate(60_000, &["abc"]), [60_000]);
}

#[test]
fn a_burst_is_rejected_past_the_lead_limit_and_affects_no_other_field() {
    let mut fixture = Fixture::new();
    let times = fixture.try_allocate(0, &vec!["a"; 60_002]);
    assert_eq!(times[60_000..], [Ok(60_000), Err(AllocationError::Burst { lead_ms: 60_001 })]);
    assert_eq!(fixture.allocate(5, &["b", "a"]), [5, 60_001]);
    fixture.restart(2000);
    assert_eq!(fixture.allocate(2000, &["b"]), [2000]);
    assert!(fixture.allocate(2000, &["a"])[0] > 60_001);
}

#[test]
fn a_small_step_back_is_bridged_in_order_and_across_a_restart() {
    let mut fixture = Fixture::new();
    fixture.allocate(0, &["a"]);
    fixture.allocate(3000, &["b"]);
    assert_eq!(fixture.allocate(0, &["a", "a", "b"]), [3000, 3001, 3001]);
    fixture.restart(100);
    assert!((3002..6000).contains(&fixture.allocate(100, &["a"])[0]));
    assert_eq!(fixture.allocate(6000, &["a"]), [6000]);
}

#[test]
fn a_large_step_back_is_followed_except_into_used_times() {
    let mut fixture = Fixture::new();
    for now_ms in (0..=600_000).step_by(1000) {
        fixture.allocate(now_ms, &["a"]);
    }
    assert_eq!(fixture.allocate(-HOUR_MS, &["a"]), [-HOUR_MS]);
    fixture.restart(1000);
    assert_eq!(fixture.try_allocate(1000, &["a"]), [Err(AllocationError::ClockStep { lead_ms: 599_001 })]);
    assert_eq!(fixture.allocate(590_000, &["a"]), [600_001]);
}

#[test]
fn a_clock_that_was_years_ahead_leaves_no_lead() {
    let mut fixture = Fixture::new();
    fixture.allocate(0, &["a"; 500]);
    fixture.allocate(1000 * DAY_MS, &["a"; 500]);
    assert_eq!(fixture.allocate(100, &["a"]), [500]);
    fixture.restart(5000);
    assert_eq!(fixture.allocate(5000, &["a"]), [5000]);
}

#[test]
fn no_time_is_repeated_under_random_steps_bursts_and_restarts() {
    for seed in 0..4 {
        let (mut fixture, mut rng) = (Fixture::new(), fastrand::Rng::with_seed(seed));
        let (mut now_ms, mut allocated) = (0, HashSet::new());
        for step in 0..200 {
            let max_step_ms = rng.choice([2, 300, 4000, 100_000]).unwrap();
            now_ms += rng.i64(-max_step_ms..=2 * max_step_ms) - max_step_ms / 4;
            if rng.u8(..20) == 0 {
                fixture.restart(now_ms);
            }
            let field = rng.choice(["a", "b"]).unwrap();
            let readings = vec![field; rng.choice([1, 1, 30, 3000]).unwrap()];
            for time_ms in fixture.try_allocate(now_ms, &readings).into_iter().flatten() {
                assert!((0..=MAX_LEAD_MS).contains(&(time_ms - now_ms)), "seed {seed}, step {step}");
                assert!(
                    allocated.insert((field, time_ms)),
                    "seed {seed}, step {step}: {time_ms} is repeated"
                );
            }
        }
        assert!(allocated.len() > 20_000, "seed {seed}: {}", allocated.len());
    }
}

#[test]
fn memory_is_bounded_for_any_number_of_sensors_while_the_clock_stands_still() {
    let mut fixture = Fixture::new();
    fixture.allocate(0, &["a"; 50]);
    let first_times: Vec<_> = (0..250_000).map(|sensor| fixture.allocate_for_sensor(sensor)).collect();
    assert!(fixture.allocator.last_allocated.len() <= MAX_TRACKED_FIELDS + 1);
    for sensor in (0..250_000).step_by(1000) {
        assert!((first_times[sensor] + 1..10).contains(&fixture.allocate_for_sensor(sensor)));
    }
    assert_eq!(fixture.allocate(0, &["a"]), [50]);
}

#[test]
fn leases_are_bounded_and_still_cover_a_restart() {
    let mut fixture = Fixture::new();
    fixture.allocate(0, &["a"]);
    // The reservation ends 20 ms after this.
    fixture.allocator.set_time(START_MS + 230);
    for sensor in 0..MAX_LEASES + 10 {
        (0..30).for_each(|_| _ = fixture.allocate_for_sensor(sensor));
    }
    assert!(fixture.allocator.leases.len() <= MAX_LEASES);
    fixture.allocator.save().unwrap();
    fixture.restart(240);
    fixture.allocator.set_time(START_MS + 240);
    assert!((260..5000).contains(&fixture.allocate_for_sensor(0)));
}

#[test]
fn the_leases_of_version_0_1_0_are_honoured() {
    let mut fixture = Fixture::new();
    let key = foldhash::quality::FixedState::default().hash_one((&b"s"[..], &b"a"[..]));
    let file = format!(r#"{{"now_ms":{START_MS},"leases":{{"{key}":{}}}}}"#, START_MS + 600_000);
    std::fs::write(fixture.directory.path().join("arrival.json"), file).unwrap();
    fixture.restart(100_000);
    let expected = [Err(AllocationError::Burst { lead_ms: 500_001 }), Ok(100_000)];
    assert_eq!(fixture.try_allocate(100_000, &["a", "b"]), expected);
    assert_eq!(fixture.allocate(550_000, &["a"]), [600_001]);
}
