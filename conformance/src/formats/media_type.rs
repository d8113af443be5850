//! Media types, which compare the same however they are spelled (RFC 9110, section 8.3.1).

/// The type and the subtype, in lower case.
pub(crate) fn essence(content_type: &str) -> String {
    let essence = content_type.split(';').next().unwrap_or_default();
    essence.trim().to_ascii_lowercase()
}

/// Whether a content type is the wanted one, with all of its parameters. It may have more.
pub(crate) fn fits(content_type: &str, wanted: &str) -> bool {
    let is_given = |wanted| parameters(content_type).any(|given| given == wanted);
    essence(content_type) == essence(wanted) && parameters(wanted).all(is_given)
}

/// In one spelling, with no other parameter than this one.
pub(crate) fn with_only(parameter: &str, content_type: &str) -> String {
    let kept = parameters(content_type).filter(|(name, _)| name == parameter);
    kept.fold(essence(content_type), |text, (name, value)| {
        format!("{text}; {name}={value}")
    })
}

pub(crate) fn parameters(content_type: &str) -> impl Iterator<Item = (String, String)> {
    let pairs = content_type.split(';').filter_map(|it| it.split_once('='));
    pairs.map(|(name, value)| {
        let value = value.trim().trim_matches('"');
        (name.trim().to_ascii_lowercase(), value.to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_is_free_and_the_parameters_are_not() {
        for (content_type, expected) in [
            ("text/plain;version=0.0.4", true),
            ("Text/Plain ;\tVERSION=\"0.0.4\";", true),
            ("text/plain; charset=utf-8; version=0.0.4", true),
            ("text/plain", false),
            ("text/plain; version=0.0.40", false),
            ("text/plain2; version=0.0.4", false),
            ("", false),
        ] {
            let actual = fits(content_type, "text/plain; version=0.0.4");
            assert_eq!(actual, expected, "{content_type}");
            let spelled = with_only("version", content_type);
            assert_eq!(
                spelled == "text/plain; version=0.0.4",
                expected,
                "{content_type}"
            );
        }
    }
}
