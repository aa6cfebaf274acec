//! Runs compression and encryption on a thread of their own, between a source and an upload that are asynchronous.
//!
//! Each side says explicitly that its stream has ended. So a stream that breaks off is never taken for a whole one.

use std::io::{self, Cursor, Read, Write};
use std::pin::pin;

use futures::{Stream, StreamExt};
use tokio::sync::{mpsc, oneshot};

use crate::{Bucket, Error};

/// The least that S3 allows for a part of an upload. At most three are in memory at a time.
const PART_BYTES: usize = 5 << 20;
const PIECES_IN_FLIGHT: usize = 32;
/// So that a transfer takes the processor from no reconcile.
const NICENESS: i32 = 10;

pub(crate) struct Part {
    pub(crate) bytes: Vec<u8>,
    pub(crate) is_last: bool,
}

struct Input {
    /// `None` is the end of the stream.
    pieces: mpsc::Receiver<Option<Vec<u8>>>,
    current: Option<Cursor<Vec<u8>>>,
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(current) = &mut self.current {
            let count = current.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            self.current = self.pieces.blocking_recv().ok_or(io::ErrorKind::BrokenPipe)?.map(Cursor::new);
        }
        Ok(0)
    }
}

struct Output {
    parts: mpsc::Sender<Part>,
    buffer: Vec<u8>,
}

impl Output {
    fn send(&mut self, is_last: bool) -> io::Result<()> {
        let bytes = std::mem::take(&mut self.buffer);
        self.parts.blocking_send(Part { bytes, is_last }).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for Output {
    /// Every part but the last has the same size, which some servers require.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == PART_BYTES && !bytes.is_empty() {
            self.send(false)?;
        }
        let room = PART_BYTES - self.buffer.len();
        self.buffer.reserve_exact(room);
        self.buffer.write(bytes.get(..room).unwrap_or(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Feeds `source` to `work`, and stores what that writes as the object `destination`, if one is given. The object comes into
/// being only if `work` has succeeded. Dropping the future ends the thread.
pub(crate) async fn run<T: Send + 'static>(
    source: impl Stream<Item = Result<Vec<u8>, Error>>,
    work: impl FnOnce(&mut dyn Read, &mut dyn Write) -> Result<T, Error> + Send + 'static,
    destination: Option<(&Bucket, &str)>,
) -> Result<T, Error> {
    let (feed, pieces) = mpsc::channel(PIECES_IN_FLIGHT);
    let (parts, mut produced) = mpsc::channel(1);
    let (finish, finished) = oneshot::channel();
    std::thread::Builder::new().name("transfer".to_owned()).spawn(move || {
        // On Linux this applies to the calling thread alone.
        if let Err(error) = rustix::process::nice(NICENESS) {
            tracing::debug!("The transfer's priority cannot be lowered: {error}");
        }
        let (mut input, mut output) =
            (Input { pieces, current: Some(Cursor::default()) }, Output { parts, buffer: Vec::new() });
        let outcome = work(&mut input, &mut output).and_then(|value| Ok(output.send(true).map(|()| value)?));
        // If nobody listens, the transfer has been cancelled.
        drop(finish.send(outcome));
    })?;

    let feeding = async move {
        let mut source = pin!(source);
        loop {
            let piece = tokio::select! {
                piece = source.next() => piece.transpose()?,
                () = feed.closed() => return Ok(()),
            };
            let is_end = piece.is_none();
            // If the thread has ended, its own outcome says why.
            if feed.send(piece).await.is_err() || is_end {
                return Ok::<(), Error>(());
            }
        }
    };
    let storing = async move {
        if let Some((bucket, key)) = destination {
            return bucket.upload(key, produced).await;
        }
        while produced.recv().await.is_some() {}
        Ok(())
    };
    // A failure of either end also fails the thread, so theirs are the root causes.
    let (fed, stored) = tokio::join!(feeding, storing);
    fed.and(stored)?;
    finished.await.unwrap_or_else(|_| Err(Error::Io("the transfer has panicked".to_owned())))
}

/// Hands all of `input` to `take`, in pieces. `unreadable` words a failure to read.
pub(crate) fn pump(
    input: &mut dyn Read,
    unreadable: impl Fn(io::Error) -> Error,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> Result<(), Error> {
    let mut buffer = vec![0; 128 << 10];
    loop {
        let count = input.read(&mut buffer).map_err(&unreadable)?;
        match buffer.get(..count) {
            Some(piece) if count > 0 => take(piece)?,
            _ => return Ok(()),
        }
    }
}
