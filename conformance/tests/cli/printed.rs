//! What a command must exit with, and say.

use std::process::Command;

/// Returns all that was printed, on both streams.
#[track_caller]
pub(crate) fn expect(command: &mut Command, exit_code: i32, phrases: &[&str]) -> String {
    let output = command.env_remove("CLICOLOR_FORCE").output();
    let output = output.expect("the command starts");
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let code = output.status.code();
    assert_eq!(code, Some(exit_code), "{phrases:?} from:\n{printed}");
    for phrase in phrases {
        assert!(printed.contains(phrase), "no {phrase:?} in:\n{printed}");
    }
    printed
}
