//! The order in which due buckets leave: in rounds, by name. A batch of neighbours changes few of MongoDB's
//! pages, and a random one changes them all.

use std::sync::Arc;

use itertools::Itertools;
use smol_str::SmolStr;

use super::policy::{Age, Due, Moment, Policy, Pressure};
use super::sensor::Sensor;
use super::{Buffer, SLOT_BYTES, Taken};
use crate::bucket::{Key, Point};

/// About a batch of ordinary buckets.
const TURN_SENSORS: usize = 1024;

#[derive(Default)]
pub struct Rounds {
    /// The sensors that were found to have due buckets and whose turn has yet to come, last name first.
    usual: Vec<SmolStr>,
    /// The same under [`Pressure::Full`], which comes and goes, and would start with the same names each time.
    forced: Vec<SmolStr>,
    /// Until then, buckets that are due [`Due::Soon`] gather.
    resting_until_ms: u64,
}

impl Buffer {
    /// Takes due buckets until there are `max_bytes` of them or none is left.
    pub fn take_due(&mut self, policy: &Policy, now: Moment, max_bytes: usize) -> Vec<Taken> {
        if policy.pressure < Pressure::Hurry {
            self.rounds.forced = Vec::new();
        }
        let mut round = std::mem::take(self.round_for(policy));
        let (mut taken, mut bytes, mut has_searched) = (Vec::new(), 0, false);
        while bytes < max_bytes {
            if round.is_empty() && !std::mem::replace(&mut has_searched, true) {
                round = self.next_round(policy, now);
            }
            let Some(name) = round.pop() else { break };
            let Some(sensor) = self.sensors.get_mut(&name) else { continue };
            let (newest, heard_ms) = (sensor.newest_hour, sensor.heard_ms);
            for (hour, slot) in sensor.slots_mut() {
                if slot
                    .waiting()
                    .is_none_or(|age| policy.due(age, hour, newest, self.buckets, now) == Due::Later)
                {
                    continue;
                }
                if bytes >= max_bytes && hour.next() < newest {
                    // A long backfill takes turns with the rest of the round. Near its end, it waits for the next.
                    if round.len() > TURN_SENSORS {
                        round.insert(round.len() - TURN_SENSORS, name);
                    }
                    break;
                }
                let pending = slot.pending.take().expect("it is waiting");
                let bucket = slot.flushing.insert(Arc::new(pending.bucket.close())).clone();
                // In columns, the values may take more room than they did.
                let size = pending.bytes.max(SLOT_BYTES + bucket.values() * size_of::<Point>());
                self.bytes += size - pending.bytes;
                bytes += size;
                let (key, Age { pin, is_urgent, .. }) = (Key { sensor: name.clone(), hour }, pending.age);
                taken.push(Taken { key, bucket, pin, bytes: size, heard_ms, is_urgent });
            }
        }
        *self.round_for(policy) = round;
        taken
    }

    fn round_for(&mut self, policy: &Policy) -> &mut Vec<SmolStr> {
        if policy.pressure == Pressure::Full { &mut self.rounds.forced } else { &mut self.rounds.usual }
    }

    /// The sensors that can't wait, and the other due ones once the fleet has rested or most of it is due.
    fn next_round(&mut self, policy: &Policy, now: Moment) -> Vec<SmolStr> {
        let most_due = |sensor: &Sensor| {
            let waiting = sensor.all_slots().filter_map(|(hour, slot)| Some((hour, slot.waiting()?)));
            let dues =
                waiting.map(|(hour, age)| policy.due(age, hour, sensor.newest_hour, self.buckets, now));
            dues.take_while_inclusive(|&due| due < Due::Now).max().unwrap_or(Due::Later)
        };
        let dues: Vec<Due> = self.sensors.values().map(most_due).collect();
        let (soon, mut least) = (dues.iter().filter(|&&due| due == Due::Soon).count(), Due::Now);
        if soon > 0 && (now.ms >= self.rounds.resting_until_ms || 4 * soon >= 3 * dues.len()) {
            (least, self.rounds.resting_until_ms) = (Due::Soon, now.ms + policy.rest_ms(dues.len()));
        }
        let chosen =
            dues.iter().positions(|&due| due >= least).filter_map(|index| self.sensors.get_index(index));
        let mut round: Vec<_> = chosen.map(|(name, _)| name.clone()).collect();
        round.sort_unstable_by(|a, b| b.cmp(a));
        round
    }

    /// Makes all of a sensor's buckets due, ahead of others. False if it has none, pending or flushing.
    pub fn hasten(&mut self, sensor: &str) -> bool {
        let Some((_, name, sensor)) = self.sensors.get_full_mut(sensor) else { return false };
        for pending in sensor.slots_mut().filter_map(|(_, slot)| slot.pending.as_mut()) {
            self.urgent += usize::from(!std::mem::replace(&mut pending.age.is_urgent, true));
        }
        if self.rounds.usual.last() != Some(name)
            && sensor.all_slots().any(|(_, slot)| slot.waiting().is_some())
        {
            self.rounds.usual.push(name.clone());
        }
        true
    }
}
