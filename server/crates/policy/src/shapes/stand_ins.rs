//! Tells a credential from the words that tests, manuals and translations put under a key such as
//! `password`. Only the value is judged, so the same text gets the same verdict in every file.

use percent_encoding::percent_decode_str;

/// Words by which a value says that it only stands for a credential.
const MARKERS: &str =
    "test example sample demo dummy fake mock stub wrong invalid incorrect foobar";
/// Names of credentials. A longer one comes before a shorter one that it starts with.
const NOUNS: &str = "password passwd passphrase pass pwd secret token key credential qwerty";
/// `NewPassword1` is a stand-in, but people really choose `SuperSecret123!`.
const BEFORE_A_NOUN: &str = "new old my your some other user api";

/// For each consonant, the consonants that follow it in common words.
const CLUSTERS: &str = "bblrs cchklrst ddglmrsv fflrt gghlnrs hmnrt klns lbcdfgklmnpstv mbmps \
    ncdfgjklmnpstv phlprst rbcdfghklmnprstv schklmnpqstw tchlrstw whlnrs xcpt zz";

/// A longer text of plain words may be a passphrase.
const LONGEST_PHRASE: usize = 16;

/// True of `incorrect`, `Kennwort` and `auth.login_form`, and of every stand-in.
pub(super) fn is_ordinary(value: &str) -> bool {
    let words = words_of(value);
    let is_plain = |sign: char| !sign.is_ascii() || sign.is_alphabetic() || "_-./:".contains(sign);
    let is_phrase = value.chars().all(is_plain)
        && value.chars().count() <= LONGEST_PHRASE
        && can_be_spoken(&words);
    is_phrase || is_stand_in(value)
}

/// True of `wrong-password`, `TestPass123!` and `12345678`: a marker, with nothing but words and
/// counting around it.
pub(super) fn is_stand_in(value: &str) -> bool {
    let value = &*percent_decode_str(value).decode_utf8_lossy();
    let words = words_of(value);
    let has_no_word = words.is_empty() && value.is_ascii();
    let (known, others): (Vec<String>, Vec<String>) =
        words.into_iter().partition(|it| is_known(it));
    let has_one_of = |list: &str| {
        list.split(' ')
            .any(|part| known.iter().any(|it| it.contains(part)))
    };
    let is_only_named =
        others.is_empty() || !value.contains(|it: char| it.is_ascii_digit() || it == '!');
    (has_no_word || has_one_of(MARKERS) || has_one_of(NOUNS) && is_only_named)
        && can_be_spoken(&others)
        && only_counts(value)
}

/// True of `testpass` and `mysecret`, but not of `monkey` or `latest`.
fn is_known(word: &str) -> bool {
    let mut rest = word;
    while !rest.is_empty() {
        let mut parts = [MARKERS, NOUNS, BEFORE_A_NOUN]
            .into_iter()
            .flat_map(|it| it.split(' '));
        match parts.find_map(|part| rest.strip_prefix(part)) {
            Some(after) => rest = after,
            None => return matches!(rest, "s" | "ing") && rest != word,
        }
    }
    true
}

/// True of a PEM block with nothing between its first and last line, or only `...` or `<your key>`.
pub(super) fn is_empty_pem(block: &str) -> bool {
    let parts = Vec::from_iter(block.split("-----"));
    matches!(parts[..], ["", _, body, last, ""]
        if last.starts_with("END") && is_stand_in(&body.replace("\\n", " ")))
}

/// The runs of letters, in lower case. `newPassword` is two.
fn words_of(value: &str) -> Vec<String> {
    let spaced = crate::vocabulary::spaced_words(value);
    let words = spaced.split(|sign: char| !sign.is_alphabetic());
    words.filter(|it| !it.is_empty()).map(Into::into).collect()
}

/// Nearly half of all pairs of random letters are in no common word, and random capitals cut a
/// text into scraps. One of each is let pass, for a compound or an abbreviation.
fn can_be_spoken(words: &[String]) -> bool {
    let is_consonant = |letter: u8| letter.is_ascii_lowercase() && !b"aeiouy".contains(&letter);
    let is_odd = |pair: &&[u8]| {
        let mut clusters = CLUSTERS.split(' ').map(str::as_bytes);
        pair.iter().copied().all(is_consonant)
            && !clusters.any(|it| it[0] == pair[0] && it[1..].contains(&pair[1]))
    };
    let pairs = words.iter().flat_map(|word| word.as_bytes().windows(2));
    let scraps = words.iter().filter(|it| it.bytes().all(is_consonant));
    pairs.filter(is_odd).count() <= 1 && scraps.count() <= 1
}

/// Whether each number is like `123`, `000`, or the `2` that ends `password2`.
fn only_counts(value: &str) -> bool {
    let mut runs = (value.as_bytes())
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
        .peekable();
    while let Some(run) = runs.next() {
        let steps_by = |step| run.windows(2).all(|it| (it[0] + step) % 10 == it[1] % 10);
        let counts = match run {
            [first, ..] if !first.is_ascii_digit() => true,
            // A digit inside a word stands for a letter, as in `s3cret`.
            [_] => runs.peek().is_none_or(|it| !it[0].is_ascii_alphabetic()),
            _ => steps_by(0) || steps_by(1),
        };
        if !counts {
            return false;
        }
    }
    true
}
