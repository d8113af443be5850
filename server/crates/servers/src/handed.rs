//! The secrets among the words and variables that a server is started with.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;

use chio_types::secret::Secret;
use chio_types::secret_names::{names_a_secret, names_a_secret_setting};

/// Stands for a caller's name or secret within a value. No value can hold it otherwise.
pub(crate) const GAP: &str = "\0";
/// Masking a value such as `true` or `postgres` would spoil results.
const SHORTEST_MASKED: usize = 10;
const SHORTEST_KEY: usize = 16;
const MOST_PARTS_OF_A_NAME: usize = 5;
/// In one word or variable.
const MAX_SETTINGS: usize = 256;
/// A longer value is also known by its pieces, since a cut line of the log may hold only its start.
const LONG_BYTES: usize = 4096;
const PIECE_BYTES: usize = 128;
/// The shell's folders.
const NO_SECRETS: [&str; 2] = ["PWD", "OLDPWD"];

/// A password, which may have an `@` or a `/` that is not encoded, or a token in a user's place.
static IN_A_URL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"://(?:[^ \n/:]*:([^ \n/]+|[^ \n@0-9/][^ \n@]*|[0-9]+[^ \n@0-9/][^ \n@]*)|([0-9A-Za-z_-]{16,}))@",
    )
});
/// The password in Go's form of a MySQL address, a token after its scheme, and one before a dummy password.
static BY_ITS_PLACE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^[^ :/]*:(.+)@(?:tcp6?|unix)\(|(?:^|[ =:])[Bb]earer ([0-9A-Za-z._~+/=-]{10,})|://([^ :/]+):(?:x-oauth-basic)?@",
    )
});
/// The start of `NAME=`, `Name: ` or `"name": `.
static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r#"([0-9A-Za-z_.-]+)["']? *([=:]) *"#));
static VALUE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"^(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|((?:[Bb]earer |Basic |[Tt]oken )?[^ \n"'&;]+))"#)
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// Whether a long run of it keeps changing between digits and letters of either case, as a key does.
fn looks_random(word: &str) -> bool {
    let runs = word
        .as_bytes()
        .split(|it| !it.is_ascii_alphanumeric() && !b"-_+".contains(it));
    runs.filter(|run| run.len() >= SHORTEST_KEY).any(|run| {
        let class = |it: &u8| (it.is_ascii_digit(), it.is_ascii_uppercase());
        run.chunk_by(|a, b| class(a) == class(b)).count() > MOST_PARTS_OF_A_NAME
    })
}

#[derive(Default)]
pub struct Handed {
    /// Where relative paths start.
    cwd: PathBuf,
    values: BTreeSet<String>,
    /// The names of those that are too short to be masked.
    short: BTreeSet<String>,
    /// Every value that stands in a secret's place, however short.
    suspects: BTreeSet<String>,
}

impl Handed {
    pub fn find<'a>(
        cwd: &Path,
        words: &[OsString],
        variables: impl Iterator<Item = (&'a String, &'a String)>,
    ) -> Vec<Secret> {
        Self::read(cwd, words, variables).finish()
    }

    /// Whether a word of the command must stay off the record. That is kept for long, so doubt is enough.
    pub(crate) fn may_be_in(&self, word: &str) -> bool {
        // A password can be any plain word, and `-pWORD` gives one to some programs.
        static FLAG_PATH_OR_PACKAGE: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"^(-[A-Za-z]|--[a-z][a-z-]*|(--[a-z][a-z-]*=)?(\.|\.{0,2}/[^:=]*)|@[a-z-]+/[a-z@.0-9-]+)$",
            )
        });
        !FLAG_PATH_OR_PACKAGE.is_match(word)
            || word.contains("://")
            || looks_random(word)
            || chio_policy::has_a_secrets_shape(word)
            || (self.values.iter().chain(&self.suspects)).any(|it| word.contains(it))
    }

    /// Names in the log those that will not be masked.
    pub(crate) fn finish(self) -> Vec<Secret> {
        if !self.short.is_empty() {
            let names = Vec::from_iter(self.short).join(", ");
            tracing::warn!("secrets of under {SHORTEST_MASKED} characters are not masked: {names}");
        }
        self.values.iter().map(|it| Secret::new(it)).collect()
    }

    pub(crate) fn read<'a>(
        cwd: &Path,
        words: &[OsString],
        variables: impl Iterator<Item = (&'a String, &'a String)>,
    ) -> Self {
        let mut handed = Self {
            cwd: cwd.to_owned(),
            ..Self::default()
        };
        for (name, value) in variables.filter(|(name, _)| !NO_SECRETS.contains(&name.as_str())) {
            if names_a_secret_setting(name) {
                handed.add(name, value);
            }
            handed.search(name, value);
        }
        let words = Vec::from_iter(words.iter().map(|it| it.to_string_lossy().into_owned()));
        handed.search_command(&words);
        for word in &words {
            handed.search("the command", word);
        }
        handed
    }

    /// `--api-key VALUE`, `--token=VALUE`, and Docker's `-e API_KEY=VALUE`.
    fn search_command(&mut self, words: &[String]) {
        for (index, word) in words.iter().enumerate() {
            let is_flag = word.starts_with('-') && !word.starts_with("--no-");
            let next = words
                .get(index + 1)
                .filter(|it| is_flag && !it.starts_with("--"));
            let setting = word
                .split_once('=')
                .or(next.map(|it| (word.as_str(), it.as_str())));
            let is_name = |name: &str| {
                name.bytes()
                    .all(|it| it.is_ascii_alphanumeric() || b"_.-".contains(&it))
            };
            if let Some((name, value)) =
                setting.filter(|(name, _)| is_name(name) && names_a_secret_setting(name))
            {
                self.add(name, value);
            }
        }
    }

    /// Within one value: in a URL, a header, a connection string, JSON, or a command for `sh -c`.
    pub(crate) fn search(&mut self, place: &str, text: &str) {
        if text.contains(' ') {
            self.search_command(&shlex::split(text).unwrap_or_default());
        }
        let place = format!("a password in {place}");
        let found = IN_A_URL
            .captures_iter(text)
            .chain(BY_ITS_PLACE.captures_iter(text));
        for found in found.take(MAX_SETTINGS) {
            let (_, [password]) = found.extract();
            self.add(&place, password);
        }
        for setting in NAME.captures_iter(text).take(MAX_SETTINGS) {
            let (whole, (_, [name, sign])) = (setting.get_match(), setting.extract());
            let before = &text[..whole.start()];
            // In `//auth:8080/a` and `acme/auth:1.0`, the word before the colon is no name.
            let is_address = sign == ":" && before.ends_with(['/', '@', ':']);

            let is_secret = names_a_secret(name) || sign == "=" && names_a_secret_setting(name);
            if let Some(value) = VALUE
                .captures(&text[whole.end()..])
                .filter(|_| is_secret && !is_address)
            {
                let (_, [value]) = value.extract();
                self.add(&place, value);
            }
        }
    }

    /// With each part that a server may print on its own.
    pub(crate) fn add(&mut self, name: &str, value: &str) {
        let value = value.trim();
        self.suspects
            .extend((!value.is_empty()).then(|| value.to_owned()));
        if value.is_empty() || value.contains(GAP) || self.cwd.join(value).exists() {
            return;
        }
        let is_long_enough = |text: &&str| text.chars().count() >= SHORTEST_MASKED;
        if !is_long_enough(&value) {
            self.short.insert(name.to_owned());
            return;
        }
        let decoded = percent_decode_str(value).decode_utf8_lossy();
        let after_scheme = value.split_once(' ').filter(|(scheme, _)| {
            ["bearer", "basic", "token"].contains(&scheme.to_ascii_lowercase().as_str())
        });
        // The members of JSON are searched by name, so that `"type": "service_account"` stays.
        let lines = value.lines().filter(|_| !value.starts_with('{'));
        let lines = lines
            .flat_map(|line| line.split("\\n"))
            .flat_map(|line| line.split(','));
        let pieces = value
            .as_bytes()
            .chunks(PIECE_BYTES)
            .filter(|_| value.len() > LONG_BYTES);
        let parts = (lines
            .map(str::trim)
            .filter(|line| !line.starts_with("-----")))
        .chain(pieces.flat_map(str::from_utf8))
        .chain(after_scheme.map(|(_, token)| token))
        .chain([value, &decoded]);
        self.values
            .extend(parts.filter(is_long_enough).map(str::to_owned));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The shortest values found, which are those that the rest hold.
    fn found(words: &[&str], variable: (&str, &str)) -> Vec<String> {
        let words = Vec::from_iter(words.iter().map(OsString::from));
        let (name, value) = (variable.0.to_owned(), variable.1.to_owned());
        let values = Handed::read(
            Path::new(env!("CARGO_MANIFEST_DIR")),
            &words,
            [(&name, &value)].into_iter(),
        )
        .values;
        let holds_another =
            |value: &String| values.iter().any(|it| it != value && value.contains(it));
        values
            .iter()
            .filter(|it| !holds_another(it))
            .cloned()
            .collect()
    }

    #[test]
    fn a_secret_is_found_wherever_a_setting_can_stand() {
        for words in [
            &["--api-key", "0123456789"][..],
            &["--db-pass=0123456789"],
            &["-e", "STRIPE_KEY=0123456789"],
            &["--header", "Authorization: Bearer 0123456789"],
            &["--header=X-Api-Key:0123456789"],
            &[
                "--config",
                r#"{"region": "eu-central-1", "apiKey": "0123456789"}"#,
            ],
            &["-c", "exec server --token '0123456789' /srv/project"],
            &["redis://:0123456789@cache:6379,redis://:0123456789@other"],
            &["https://a.example/mcp?key=0123456789&region=eu-central-1"],
            &["AccountName=a;AccountKey=0123456789;EndpointSuffix=core.example.net"],
            &["root:0123456789@tcp(db:3306)/notes"],
            &["Bearer 0123456789"],
            &["Server=db.example.com;Pwd=0123456789;Database=production"],
        ] {
            assert_eq!(found(words, ("A", "")), ["0123456789"], "{words:?}");
            let line = words.join(" ");
            assert_eq!(found(&[], ("OPTIONS", &line)), ["0123456789"], "{line}");
        }
        for password in ["a@b:c#45678", "a/b+c=45678"] {
            let url = format!("postgres://app:{password}@db/a");
            assert_eq!(found(&[], ("DATABASE", &url)), [password]);
        }
        assert!(
            found(&["https://0123456789:x-oauth-basic@a.example"], ("A", ""))
                .contains(&"0123456789".to_owned())
        );
        let key = r"-----BEGIN KEY-----\n0123456789\nabcdefghij\n-----END KEY-----";
        for value in [
            key.replace(r"\n", "\r\n"),
            format!("{{\n\"type\": \"service_account\",\n\"private_key\": \"{key}\"}}"),
        ] {
            assert_eq!(
                found(&[], ("CREDENTIALS", &value)),
                ["0123456789", "abcdefghij"]
            );
        }
    }

    #[test]
    fn ordinary_settings_are_left_alone() {
        let words = [
            "--no-auth",
            "some-package",
            "--token",
            "--read-only",
            "--token-file",
            "/no/such/file",
            "http://auth:8080/realms/team",
            "https://a.example:8443/some/path/@user",
            "ghcr.io/acme/auth:2024.10.01",
        ];
        for variable in [
            ("PWD", "/no/longer/there"),
            ("SSH_AUTH_SOCK", "/no/such/socket"),
            ("GOOGLE_APPLICATION_CREDENTIALS", env!("CARGO_MANIFEST_DIR")),
            ("CREDENTIALS", "Cargo.toml"),
            ("PATH", "/home/ann/.secrets:/usr/local/bin"),
            ("DB_PASSWORD", "ééééééééé"),
        ] {
            assert_eq!(found(&words, variable), [""; 0], "{variable:?}");
        }
    }
}
