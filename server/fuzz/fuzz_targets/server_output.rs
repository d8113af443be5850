//! The input is what a server sends: a child's line, or a remote server's event stream.
//!
//! A stream gives the same events wherever its chunks are cut. An answer is still found after a
//! banner with no line break, and one that is salvaged can be relayed as valid JSON-RPC.
#![no_main]

#[expect(dead_code, reason = "the edge reads more of it than this target does")]
#[path = "../../crates/upstream/src/salvage.rs"]
mod salvage;

use std::convert::Infallible;

use futures_util::{FutureExt, StreamExt, stream};
use sse_stream::{Sse, SseByteStream};

use chio_types::ids::RelayId;
use chio_types::jsonrpc::{Line, Message, json};
use salvage::Reading;

libfuzzer_sys::fuzz_target!(|input: &[u8]| check(input));

fn check(input: &[u8]) {
    let whole = events(input, usize::MAX);
    for chunk_bytes in [1, 2, 7] {
        assert_eq!(events(input, chunk_bytes), whole);
    }
    check_message(input);
    for data in whole.into_iter().flatten().filter_map(|event| event.data) {
        check_message(data.as_bytes());
    }
}

/// Up to the first error, which is `None`.
fn events(input: &[u8], chunk_bytes: usize) -> Vec<Option<Sse>> {
    let chunks = stream::iter(input.chunks(chunk_bytes).map(Ok::<_, Infallible>));
    let (mut stream, mut events) = (SseByteStream::new(chunks), Vec::new());
    while events.last() != Some(&None)
        && let Some(event) = stream.next().now_or_never().expect("all of it has come")
    {
        events.push(event.ok());
    }
    events
}

fn check_message(text: &[u8]) {
    let Reading::Answers(answers) = salvage::read(text) else {
        return;
    };
    for outcome in answers.iter().filter_map(|(_, outcome)| outcome.as_ref()) {
        let line = Line::response(&json(&1), outcome).into_string();
        let relayed = Message::parse(line.as_bytes());
        assert!(matches!(relayed, Ok(Message::Response(_))), "{line}");
    }
    if let Ok(Message::Response(response)) = Message::parse(text)
        && let Some(id) = RelayId::of_response(&response.id)
    {
        let line = Line::response(&response.id, &response.outcome).into_string();
        let found = salvage::read(format!("Server ready. {line}").as_bytes());
        assert!(matches!(found, Reading::Answers(it) if it.len() == 1 && it[0].0 == Some(id)));
    }
}
