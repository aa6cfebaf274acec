//! Hashes of streams.

use std::io::{self, Write};

use aws_lc_rs::digest::{self, SHA256, SHA256_OUTPUT_LEN};

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex(digest::digest(&SHA256, bytes).as_ref())
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    let digit = |nibble: u8| char::from_digit(nibble.into(), 16).unwrap_or('0');
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

/// Verifies an etcd snapshot, which ends with the SHA-256 of all the bytes before it.
pub struct Checksum {
    hasher: digest::Context,
    tail: Vec<u8>,
    size: u64,
}

impl Default for Checksum {
    fn default() -> Checksum {
        Checksum { hasher: digest::Context::new(&SHA256), tail: Vec::new(), size: 0 }
    }
}

impl Checksum {
    pub fn take(&mut self, piece: &[u8]) {
        self.size += piece.len() as u64;
        self.tail.extend_from_slice(piece);
        self.hasher.update(self.tail.drain(..self.tail.len().saturating_sub(SHA256_OUTPUT_LEN)).as_slice());
    }

    /// The snapshot's size and that hash. `None` if they do not match.
    pub fn check(self) -> Option<(u64, String)> {
        (self.hasher.finish().as_ref() == self.tail).then(|| (self.size, hex(&self.tail)))
    }
}

/// Passes all that is written to it on, and hashes it.
pub(crate) struct Hashing<W> {
    inner: W,
    hasher: digest::Context,
    size: u64,
}

impl<W> Hashing<W> {
    pub(crate) fn new(inner: W) -> Hashing<W> {
        Hashing { inner, hasher: digest::Context::new(&SHA256), size: 0 }
    }

    /// The size and the SHA-256.
    pub(crate) fn finish(self) -> (u64, String) {
        (self.size, hex(self.hasher.finish().as_ref()))
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write_all(bytes)?;
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_and_unchanged_stream_passes_however_it_is_cut() {
        let database = [7; 100];
        let whole = [&database, digest::digest(&SHA256, &database).as_ref()].concat();
        let passes = |stream: &[u8], size| {
            let mut checksum = Checksum::default();
            stream.chunks(size).for_each(|piece| checksum.take(piece));
            checksum.check().is_some()
        };
        for size in 1..whole.len() {
            let mut flipped = whole.clone();
            flipped[size] ^= 1;
            assert_eq!(
                [&whole[..], &whole[..size], &flipped, &[]].map(|it| passes(it, size)),
                [true, false, false, false]
            );
        }
    }
}
