//! Finds where names end in line protocol, 64 bytes at a time.

use wide::u8x16;

/// The bytes at which reading a name has to stop and look.
const SPECIAL: [u8; 6] = *b", =\\\n:";
const WINDOW: usize = 64;

/// One body's special bytes within a window, a bit each. A line has many names, and finding each one's
/// end in the bits is far quicker than reading on to it.
pub struct Scanner {
    start: usize,
    specials: u64,
}

impl Scanner {
    pub fn new() -> Self {
        Self { start: 0, specials: 0 }
    }

    /// The first special byte from `at` on, or else the body's end.
    #[inline(always)]
    pub fn next_special(&mut self, body: &[u8], mut at: usize) -> usize {
        loop {
            let passed = at.wrapping_sub(self.start);
            if passed < WINDOW && self.specials >> passed != 0 {
                return at + (self.specials >> passed).trailing_zeros() as usize;
            }
            let Some(window) = body[at..].first_chunk() else {
                return at + body[at..].iter().take_while(|byte| !SPECIAL.contains(byte)).count();
            };
            (self.start, self.specials) = (at, specials(window));
            if self.specials == 0 {
                at += WINDOW;
            }
        }
    }
}

fn specials(window: &[u8; WINDOW]) -> u64 {
    window.as_chunks().0.iter().enumerate().fold(0, |bits, (index, &chunk)| {
        let is = |byte: u8| u8x16::from_array(chunk).simd_eq(u8x16::splat(byte));
        let found = SPECIAL.into_iter().fold(u8x16::ZERO, |found, byte| found | is(byte));
        bits | u64::from(found.to_bitmask()) << (16 * index)
    })
}
