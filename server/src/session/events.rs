//! Server-sent events: numbering them, and keeping the latest for `Last-Event-ID`.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::types::ids::SessionId;
use crate::upstream::child::RelayId;

/// A frame that clients ignore.
pub const COMMENT: &[u8] = b":\n\n";

const KEPT_EVENTS: usize = 256;
/// The newest event is kept whatever its size.
const KEPT_BYTES: usize = 1 << 20;

/// One of a session's streams. Events are replayed only on the stream that they were for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamId {
    Standalone,
    Request(RelayId),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CursorError {
    #[error("invalid Last-Event-ID format for MCP session")]
    Format,
    #[error("Last-Event-ID does not belong to this MCP session")]
    OtherSession,
    #[error("invalid Last-Event-ID sequence for MCP session")]
    Sequence,
    #[error("notification replay cursor is no longer provable for this session")]
    NothingKept,
    #[error("notification replay cursor is outside the retained session window")]
    OutsideWindow,
}

pub struct EventLog {
    session: SessionId,
    last_number: u64,
    // Apart, so that busy calls do not push a quiet GET stream's cursor out.
    standalone: Window,
    requests: Window,
}

impl EventLog {
    /// Events are numbered from `last_number + 1`.
    pub fn new(session: SessionId, last_number: u64) -> Self {
        Self {
            session,
            last_number,
            standalone: Window {
                before_oldest: Some((last_number, StreamId::Standalone)),
                ..Window::default()
            },
            requests: Window::default(),
        }
    }

    /// Frames `data` as the next event of `stream`. Empty data primes a client for resuming.
    pub fn append(&mut self, stream: StreamId, data: &str) -> Bytes {
        self.last_number += 1;
        let number = self.last_number;
        let retry = if data.is_empty() { "retry: 1000\n" } else { "" };
        let frame = format!("id: {}-{number}\n{retry}data: {data}\n\n", self.session);
        let frame = Bytes::from(frame);
        let window = match stream {
            StreamId::Standalone => &mut self.standalone,
            StreamId::Request(_) => &mut self.requests,
        };
        window.push(Event {
            number,
            stream,
            frame: frame.clone(),
        });
        frame
    }

    /// The stream that `cursor` was on, and what that stream has had since.
    pub fn since(&self, cursor: &str) -> Result<(StreamId, Vec<Bytes>), CursorError> {
        let (session, number) = cursor.rsplit_once('-').ok_or(CursorError::Format)?;
        if session != self.session.as_str() {
            return Err(CursorError::OtherSession);
        }
        let number = number.parse().map_err(|_| CursorError::Sequence)?;
        let found = self.standalone.since(number);
        found.or_else(|| self.requests.since(number)).ok_or(
            match self.standalone.events.len() + self.requests.events.len() {
                0 => CursorError::NothingKept,
                _ => CursorError::OutsideWindow,
            },
        )
    }
}

struct Event {
    number: u64,
    stream: StreamId,
    frame: Bytes,
}

#[derive(Default)]
struct Window {
    events: VecDeque<Event>,
    bytes: usize,
    /// The earliest cursor after which nothing is missing.
    before_oldest: Option<(u64, StreamId)>,
}

impl Window {
    fn push(&mut self, event: Event) {
        self.bytes += event.frame.len();
        self.events.push_back(event);
        while self.events.len() > KEPT_EVENTS || (self.bytes > KEPT_BYTES && self.events.len() > 1)
        {
            if let Some(oldest) = self.events.pop_front() {
                self.bytes -= oldest.frame.len();
                self.before_oldest = Some((oldest.number, oldest.stream));
            }
        }
    }

    fn since(&self, cursor: u64) -> Option<(StreamId, Vec<Bytes>)> {
        let kept = self.events.iter().map(|event| (event.number, event.stream));
        let (_, stream) = kept
            .chain(self.before_oldest)
            .find(|(number, _)| *number == cursor)?;
        let later = self.events.iter();
        let later = later.filter(|event| event.number > cursor && event.stream == stream);
        Some((stream, later.map(|event| event.frame.clone()).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replay_stays_on_the_stream_of_the_cursor() {
        let mut log = EventLog::new("s".into(), 0);
        let (call, other) = (RelayId::fresh(), RelayId::fresh());
        log.append(StreamId::Request(call), "");
        log.append(StreamId::Standalone, "a");
        log.append(StreamId::Request(other), "b");
        log.append(StreamId::Request(call), "c");
        let replay = (StreamId::Request(call), vec!["id: s-4\ndata: c\n\n".into()]);
        assert_eq!(log.since("s-1"), Ok(replay));
        assert_eq!(log.since("s-2"), Ok((StreamId::Standalone, vec![])));
    }

    #[test]
    fn a_cursor_is_refused_once_a_later_event_is_lost() {
        let mut log = EventLog::new("s".into(), 0);
        assert_eq!(log.since("s-7"), Err(CursorError::NothingKept));
        for _ in 0..KEPT_EVENTS + 2 {
            log.append(StreamId::Standalone, "x");
        }
        assert_eq!(log.since("s-2").unwrap().1.len(), KEPT_EVENTS);
        assert_eq!(log.since("s-1"), Err(CursorError::OutsideWindow));
        assert_eq!(log.since("s-999"), Err(CursorError::OutsideWindow));
        assert_eq!(log.since("t-2"), Err(CursorError::OtherSession));
        assert_eq!(log.since("s-x"), Err(CursorError::Sequence));
        assert_eq!(log.since("s"), Err(CursorError::Format));
    }
}
