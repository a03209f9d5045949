use crate::compression::Codec;

/// The bytes of one stream, compressed a block at a time, and where each row group starts in them.
pub struct OutStream {
    codec: Codec,
    compressed: Vec<u8>,
    pending: Vec<u8>,
    positions: Vec<Vec<u64>>,
}

pub struct EncodedStream {
    pub kind: u32,
    pub bytes: Vec<u8>,
    /// One list per row group, or none for a stream that is always read whole.
    pub positions: Vec<Vec<u64>>,
}

impl OutStream {
    pub fn new(codec: Codec) -> Self {
        Self { codec, compressed: Vec::new(), pending: Vec::new(), positions: Vec::new() }
    }

    /// Lets `fill` append bytes.
    pub fn append(&mut self, fill: impl FnOnce(&mut Vec<u8>)) {
        fill(&mut self.pending);
        if self.codec.is_compressed() && self.pending.len() >= self.codec.block_size {
            let whole_blocks = self.pending.len() - self.pending.len() % self.codec.block_size;
            self.codec.compress(&self.pending[..whole_blocks], &mut self.compressed);
            self.pending.drain(..whole_blocks);
        }
    }

    pub fn start_group(&mut self) {
        self.start_group_at(&[]);
    }

    /// Notes that a row group starts here, at `inside_run` of the run that comes next.
    pub fn start_group_at(&mut self, inside_run: &[u64]) {
        let chunk = self.codec.is_compressed().then_some(self.compressed.len() as u64);
        self.positions.push(chunk.into_iter().chain([self.pending.len() as u64]).chain(inside_run.to_vec()).collect());
    }

    pub fn buffered_bytes(&self) -> usize {
        self.compressed.len() + self.pending.len()
    }

    /// Ends the stripe, and leaves the stream empty for the next.
    pub fn finish(&mut self, kind: u32) -> EncodedStream {
        let Self { codec, compressed: mut bytes, pending, positions } = std::mem::replace(self, Self::new(self.codec));
        codec.compress(&pending, &mut bytes);
        EncodedStream { kind, bytes, positions }
    }
}

#[inline]
pub fn put_varint(mut value: u64, output: &mut Vec<u8>) {
    while value >= 0x80 {
        output.push(value as u8 | 0x80);
        value >>= 7;
    }
    output.push(value as u8);
}

#[inline]
pub fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

/// Splits `values` into runs of at least `shortest` equal values, marked true, and the stretches between them.
pub fn split_repeats<T: PartialEq>(values: &[T], shortest: usize, mut emit: impl FnMut(&[T], bool)) {
    let (mut literals_start, mut position) = (0, 0);
    for equal in values.chunk_by(|a, b| a == b) {
        if equal.len() >= shortest {
            if literals_start < position {
                emit(&values[literals_start..position], false);
            }
            emit(equal, true);
            literals_start = position + equal.len();
        }
        position += equal.len();
    }
    if literals_start < values.len() {
        emit(&values[literals_start..], false);
    }
}
