//! This module writes versions 1 and 2 of "Integer Run Length Encoding", as the specification calls it. Version 1 is
//! only for files in format 0.11. Of version 2, the encoder uses "Short Repeat", "Direct" and "Delta" runs, but never
//! "Patched Base".

use super::WriteOptions;
use super::stream::{EncodedStream, OutStream, put_varint, split_repeats, zigzag};
use crate::widths::width_code;

const LONGEST_RUN: usize = 512;
/// The number of values that are buffered before they are encoded.
const PENDING_LIMIT: usize = 16 * LONGEST_RUN;
// These are the two highest bits of a run's header in version 2.
const DIRECT: u8 = 1 << 6;
const DELTA: u8 = 3 << 6;

/// The encoder of a stream of run-length encoded integers.
pub struct IntegerEncoder {
    stream: OutStream,
    version_2: bool,
    signed: bool,
    pending: Vec<i64>,
}

impl IntegerEncoder {
    pub fn new(options: &WriteOptions, signed: bool) -> Self {
        Self { stream: OutStream::new(options.codec()), version_2: !options.format_0_11, signed, pending: Vec::new() }
    }

    pub fn write(&mut self, values: impl IntoIterator<Item = i64>) {
        self.pending.extend(values);
        if self.pending.len() >= PENDING_LIMIT {
            self.encode(self.pending.len() - self.pending.len() % LONGEST_RUN);
        }
    }

    /// Ends the current run, and records that a row group starts here. A reader thus never has to skip into a run.
    pub fn start_group(&mut self) {
        self.encode(self.pending.len());
        self.stream.start_group_at(&[0]);
    }

    pub fn buffered_bytes(&self) -> usize {
        self.stream.buffered_bytes() + size_of_val(self.pending.as_slice())
    }

    pub fn finish(&mut self, kind: u32) -> EncodedStream {
        self.encode(self.pending.len());
        self.stream.finish(kind)
    }

    /// Encodes the first `count` pending values into the stream.
    fn encode(&mut self, count: usize) {
        self.stream.append(|output| {
            let mut runs = RunWriter { output, signed: self.signed };
            match self.version_2 {
                true => self.pending[..count].chunks(LONGEST_RUN).for_each(|window| runs.version_2(window)),
                false => runs.version_1(&self.pending[..count]),
            }
        });
        self.pending.drain(..count);
    }
}

/// Chooses runs for some values, and appends them to `output`.
struct RunWriter<'a> {
    output: &'a mut Vec<u8>,
    signed: bool,
}

impl RunWriter<'_> {
    /// Returns `value` as it is stored, which is zigzag-encoded in a signed stream.
    fn raw(&self, value: i64) -> u64 {
        if self.signed { zigzag(value) } else { value as u64 }
    }

    /// Returns the bit width that `values` need in a "Direct" run.
    fn width(&self, values: &[i64]) -> usize {
        aligned_width(values.iter().fold(0, |bits, &value| bits | self.raw(value)))
    }

    /// Writes `values` in version 1, as repeats and literals.
    fn version_1(&mut self, values: &[i64]) {
        split_repeats(values, 3, |values, repeated| {
            for run in values.chunks(128) {
                let listed = if repeated && run.len() >= 3 {
                    self.output.extend([run.len() as u8 - 3, 0]);
                    &run[..1]
                } else {
                    self.output.push((256 - run.len()) as u8);
                    run
                };
                listed.iter().for_each(|&value| put_varint(self.raw(value), self.output));
            }
        });
    }

    /// Writes at most [`LONGEST_RUN`] values in version 2.
    fn version_2(&mut self, window: &[i64]) {
        let width = self.width(window);
        if self.try_delta_run(window, width) {
            return;
        }
        // A separate run for a repeat costs two headers and a value, so narrow values must repeat longer to gain by it.
        let shortest = (48 / width + 1).max(3);
        let mut write = |values: &[i64], repeated: bool| {
            let is_whole = values.len() == window.len();
            let width = if is_whole { width } else { self.width(values) };
            if repeated && values.len() <= 10 {
                let raw = self.raw(values[0]);
                let bytes = width.div_ceil(8);
                self.output.push(((bytes - 1) << 3 | (values.len() - 3)) as u8);
                self.output.extend_from_slice(&raw.to_be_bytes()[8 - bytes..]);
            } else if is_whole || !self.try_delta_run(values, width) {
                self.header(DIRECT, width_code(width), values.len());
                let mut raw = [0; LONGEST_RUN];
                raw.iter_mut().zip(values).for_each(|(raw, &value)| *raw = self.raw(value));
                pack(&raw[..values.len()], width, self.output);
            }
        };
        if may_repeat(window, shortest) { split_repeats(window, shortest, write) } else { write(window, false) }
    }

    /// Writes `values` as one "Delta" run if they only rise or only fall, and their steps are all equal or narrower
    /// than `direct_width` bits. Returns whether it wrote them.
    fn try_delta_run(&mut self, values: &[i64], direct_width: usize) -> bool {
        let [first, second, _, _, ..] = *values else { return false };
        let Some(first_step) = second.checked_sub(first) else { return false };
        let mut fixed = true;
        let mut all_bits = 0;
        for pair in values[1..].windows(2).take(if has_fixed_step(values, first_step) { 0 } else { usize::MAX }) {
            match pair[1].checked_sub(pair[0]) {
                Some(step) if step == 0 || (step < 0) == (first_step < 0) => {
                    fixed &= step == first_step;
                    all_bits |= step.unsigned_abs();
                }
                _ => return false,
            }
        }
        // Width code 0 means a fixed step here, so a width of one bit cannot be named. A run with varying steps must
        // not start with a step of zero either, since Java's writer never makes such a run.
        let width = aligned_width(all_bits).max(2);
        if !fixed && (width >= direct_width || first_step == 0) {
            return false;
        }
        self.header(DELTA, if fixed { 0 } else { width_code(width) }, values.len());
        put_varint(self.raw(first), self.output);
        put_varint(zigzag(first_step), self.output);
        if !fixed {
            let mut steps = [0; LONGEST_RUN];
            steps.iter_mut().zip(values[1..].windows(2)).for_each(|(step, pair)| *step = pair[1].abs_diff(pair[0]));
            pack(&steps[..values.len() - 2], width, self.output);
        }
        true
    }

    /// Writes the two-byte header of a "Direct" or "Delta" run of `count` values, with the width code `code`.
    fn header(&mut self, kind: u8, code: usize, count: usize) {
        self.output.extend([kind | (code << 1 | (count - 1) >> 8) as u8, (count - 1) as u8]);
    }
}

for_each_cpu! {
    /// Returns false only if no value comes `times` times in a row, which must be at least three. It is far faster than
    /// the search for such repeats.
    fn may_repeat(values: &[i64], times: usize) -> bool {
        let from = |offset: usize| values.get(offset..).unwrap_or_default();
        let pairs = values.iter().zip(from(times - 1));
        let mut found = false;
        for ((first, last), (second, middle)) in pairs.zip(from(1).iter().zip(from(times / 2))) {
            found |= (first ^ last) | (first ^ second) | (first ^ middle) == 0;
        }
        found
    }
}

/// Returns the width for values whose bitwise OR is `all_bits`: 1, 2 or 4 bits, or whole bytes. Values that keep to
/// byte boundaries compress better than tightly packed ones, and unpack faster.
fn aligned_width(all_bits: u64) -> usize {
    match 64 - all_bits.leading_zeros() as usize {
        bits @ ..=8 => bits.next_power_of_two(),
        bits => bits.next_multiple_of(8),
    }
}

/// Whether consecutive `values` all differ by `step`. That mostly holds for the columns of ACID events, such as
/// `rowId`, so the check is made without a branch for each value.
fn has_fixed_step(values: &[i64], step: i64) -> bool {
    let last = step.checked_mul(values.len() as i64 - 1).and_then(|span| values[0].checked_add(span));
    last == values.last().copied()
        && values.iter().zip(&values[1..]).fold(0, |all, (a, b)| all | (b.wrapping_sub(*a) ^ step)) == 0
}

/// Appends `values` to `output`, bit-packed in big-endian order. `width` must come from [`aligned_width`].
fn pack(values: &[u64], width: usize, output: &mut Vec<u8>) {
    fn whole_bytes<const BYTES: usize>(values: &[u64], packed: &mut [u8]) {
        let slots = packed.as_chunks_mut::<BYTES>().0.iter_mut().zip(values);
        slots.for_each(|(slot, value)| slot.copy_from_slice(&value.to_be_bytes()[8 - BYTES..]));
    }
    fn bits<const PER_BYTE: usize>(values: &[u64], packed: &mut [u8]) {
        let byte = |group: &[u64]| group.iter().fold(0, |byte, value| byte << (8 / PER_BYTE) | value);
        let (whole, rest) = values.as_chunks::<PER_BYTE>();
        packed.iter_mut().zip(whole).for_each(|(slot, group)| *slot = byte(group) as u8);
        if let Some(last) = packed.get_mut(whole.len()) {
            *last = (byte(rest) << (8 - 8 / PER_BYTE * rest.len())) as u8;
        }
    }
    let start = output.len();
    output.resize(start + (values.len() * width).div_ceil(8), 0);
    let pack = match width {
        1 => bits::<8>,
        2 => bits::<4>,
        4 => bits::<2>,
        8 => whole_bytes::<1>,
        16 => whole_bytes::<2>,
        24 => whole_bytes::<3>,
        32 => whole_bytes::<4>,
        40 => whole_bytes::<5>,
        48 => whole_bytes::<6>,
        56 => whole_bytes::<7>,
        _ => whole_bytes::<8>,
    };
    pack(values, &mut output[start..]);
}
