//! A run of integers as its first and the steps from there, in as few bits each as the widest needs.
//!
//! Arithmetic wraps, so any 64 bits come back.

fn put_unsigned(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn put_signed(out: &mut Vec<u8>, value: i64) {
    put_unsigned(out, (value << 1 ^ value >> 63) as u64);
}

pub fn put_length(out: &mut Vec<u8>, length: usize) {
    put_unsigned(out, length as u64);
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

/// The count isn't written.
pub fn put(out: &mut Vec<u8>, integers: &[i64]) {
    let Some(&first) = integers.first() else { return };
    put_signed(out, first);
    let steps = || integers.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
    let Some(least) = steps().min() else { return };
    let excesses = || steps().map(|step| step.wrapping_sub(least) as u64);
    let widest = excesses().max().unwrap_or(0);
    // Whole seconds, a gap of whole minutes, or the low zero bits of a single-precision float.
    let unit = excesses().try_fold(widest, |unit, excess| (unit > 1).then(|| gcd(excess, unit)));
    let unit = unit.unwrap_or(1).max(1);
    let width = u64::BITS - (widest / unit).leading_zeros();
    put_signed(out, least);
    out.push(width as u8);
    if width == 0 {
        return;
    }
    put_unsigned(out, unit);
    let (mut held, mut bits) = (0u128, 0);
    for excess in excesses() {
        held |= u128::from(if unit == 1 { excess } else { excess / unit }) << bits;
        bits += width;
        if bits >= 64 {
            out.extend_from_slice(&(held as u64).to_le_bytes());
            (held, bits) = (held >> 64, bits - 64);
        }
    }
    out.extend_from_slice(&held.to_le_bytes()[..bits.div_ceil(8) as usize]);
}

/// Gives `None` for bytes that [`put`] can't have written.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn unsigned(&mut self) -> Option<u64> {
        let length = 1 + self.0.iter().take(10).position(|byte| byte & 0x80 == 0)?;
        Some(self.bytes(length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
    }

    pub fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
    }

    pub fn length(&mut self) -> Option<usize> {
        self.unsigned()?.try_into().ok()
    }

    pub fn integers(&mut self, count: usize) -> Option<Vec<i64>> {
        if count < 2 {
            return (0..count).map(|_| self.signed()).collect();
        }
        let (mut value, least) = (self.signed()?, self.signed()?);
        let width = Some(usize::from(self.bytes(1)?[0])).filter(|&width| width <= 64)?;
        let unit = if width == 0 { 0 } else { self.unsigned()? };
        let mut packed = self.bytes(((count - 1) * width).div_ceil(8))?.iter();
        let (mut integers, mut held, mut bits) = (Vec::with_capacity(count), 0u128, 0);
        integers.push(value);
        for _ in 1..count {
            while bits < width {
                held |= u128::from(*packed.next()?) << bits;
                bits += 8;
            }
            let excess = (held & ((1 << width) - 1)) as u64;
            (held, bits) = (held >> width, bits - width);
            value = value.wrapping_add(least).wrapping_add(excess.wrapping_mul(unit) as i64);
            integers.push(value);
        }
        Some(integers)
    }
}
