//! Turns packed columns back into arrays, as docs/packed.md describes them and with none of weir's code.

use anyhow::{Context, Result, bail, ensure};
use mongodb::bson::Bson;

const DENSE: u8 = 0x80;
const NUDGED: u8 = 0x40;
const DECIMALS: u8 = 0x3f;

pub(super) fn offsets(bytes: &[u8]) -> Result<Vec<Bson>> {
    let mut input = Input(bytes);
    let count = input.unsigned()? as usize;
    let offsets = input.run(count)?;
    ensure!(input.0.is_empty(), "bytes follow the offsets");
    Ok(offsets.into_iter().map(Bson::from).collect())
}

pub(super) fn values(bytes: &[u8], rows: usize) -> Result<Vec<Bson>> {
    let mut input = Input(bytes);
    let head = input.take(1)?[0];
    let kinds = if head & DENSE == 0 { input.run(rows)? } else { vec![1; rows] };
    let count = kinds.iter().filter(|&&kind| kind == 1).count();
    let integers = input.run(count)?;
    let nudges = if head & NUDGED == 0 { vec![0; count] } else { input.run(count)? };
    let mut numbers = integers.into_iter().zip(nudges).map(|(integer, nudge)| {
        let bits = match head & DECIMALS {
            DECIMALS => integer as u64,
            decimals => (integer as f64 / 10u64.saturating_pow(decimals.into()) as f64).to_bits(),
        };
        f64::from_bits(bits.wrapping_add_signed(nudge))
    });
    let value = |kind| {
        Ok(match kind {
            0 => Bson::Null,
            1 => numbers.next().context("no number")?.into(),
            2 => {
                let length = input.unsigned()? as usize;
                str::from_utf8(input.take(length)?)?.into()
            }
            _ => bail!("a row is of kind {kind}"),
        })
    };
    let values = kinds.into_iter().map(value).collect::<Result<_>>()?;
    ensure!(input.0.is_empty(), "bytes follow the values");
    Ok(values)
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).context("a packed column ends early")
    }

    fn unsigned(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.take(1)?[0];
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        bail!("an integer is longer than 64 bits")
    }

    fn signed(&mut self) -> Result<i64> {
        let zigzag = self.unsigned()?;
        Ok(if zigzag % 2 == 0 { zigzag / 2 } else { !(zigzag / 2) } as i64)
    }

    fn run(&mut self, count: usize) -> Result<Vec<i64>> {
        let mut run = if count == 0 { Vec::new() } else { vec![self.signed()?] };
        if count > 1 {
            let (least, width) = (self.signed()?, usize::from(self.take(1)?[0]));
            let unit = if width == 0 { 0 } else { self.unsigned()? };
            let bytes = self.take(((count - 1) * width).div_ceil(8))?;
            for step in 0..count - 1 {
                let bits = (step * width..(step + 1) * width).rev();
                let excess = bits.fold(0, |sum, bit| sum << 1 | u64::from(bytes[bit / 8] >> (bit % 8) & 1));
                run.push(run[step].wrapping_add(least).wrapping_add(excess.wrapping_mul(unit) as i64));
            }
        }
        Ok(run)
    }
}

#[test]
fn the_documented_example_and_a_nudge_are_read() -> Result<()> {
    let minutes = [0i64, 1, 2, 4].map(|minute| Bson::from(minute * 60_000));
    assert_eq!(offsets(b"\x04\x00\xc0\xa9\x07\x01\xe0\xd4\x03\x04")?, minutes);
    assert_eq!(values(b"\x81\x40\x03\x02\x01\x23", 4)?, [3.2, 3.3, 3.1, 3.1].map(Bson::from));
    assert_eq!(values(b"\xc1\x06\x02", 1)?, [Bson::from(0.1 + 0.2)]);
    Ok(())
}
