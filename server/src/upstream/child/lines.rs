//! Splitting a pipe at LF, in bounded memory.

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

pub enum Chunk {
    /// A line, with its ending.
    Line(Vec<u8>),
    /// The start of a line past the limit. The rest of it is skipped.
    Overlong(Vec<u8>),
}

pub struct Lines<R> {
    reader: BufReader<R>,
    limit: usize,
    skipping: bool,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(pipe: R, limit: usize) -> Self {
        Self {
            reader: BufReader::new(pipe),
            limit,
            skipping: false,
        }
    }

    /// `None` once the pipe is closed or broken.
    pub async fn next(&mut self) -> Option<Chunk> {
        loop {
            let mut bytes = Vec::new();
            let mut bounded = (&mut self.reader).take(self.limit as u64 + 1);
            if bounded.read_until(b'\n', &mut bytes).await.ok()? == 0 {
                return None;
            }
            let overlong = bytes.len() > self.limit && !bytes.ends_with(b"\n");
            match (std::mem::replace(&mut self.skipping, overlong), overlong) {
                (true, _) => {}
                (false, true) => return Some(Chunk::Overlong(bytes)),
                (false, false) => return Some(Chunk::Line(bytes)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_overlong_line_is_reported_once_and_the_next_is_whole() {
        let mut lines = Lines::new(&b"1234\n123456789012\nab\nend"[..], 4);
        let mut seen = Vec::new();
        while let Some(chunk) = lines.next().await {
            seen.push(match chunk {
                Chunk::Line(bytes) => String::from_utf8(bytes).unwrap(),
                Chunk::Overlong(_) => "overlong".to_owned(),
            });
        }
        assert_eq!(seen, ["1234\n", "overlong", "ab\n", "end"]);
    }
}
