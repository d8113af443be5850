//! The `OTEL_` variables that the SDK leaves to its user, or reads otherwise than their specification.

use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{
    EnvResourceDetector, ResourceDetector, TelemetryResourceDetector,
};
use percent_encoding::percent_decode_str;
use url::Url;

use chio_types::secret::Secret;
use chio_types::secret_names::names_a_secret_setting;
use chio_types::traces::is_a_collectors_key;

/// Shorter values are not masked, as they would be found in results by chance. Some headers name
/// only a tenant, so a value whose name does not say that it is secret must be longer.
const SHORTEST_KEY: usize = 8;
const SHORTEST_UNNAMED_KEY: usize = 16;

#[derive(Debug, thiserror::Error)]
pub(super) enum SettingError {
    #[error("{0} must be a URL that begins with http:// or https://")]
    Endpoint(&'static str),
    #[error("OTEL_TRACES_EXPORTER must be otlp or none")]
    Exporter,
    #[error(
        "{0} is grpc, and the edge speaks only http/protobuf; give it the collector's HTTP port, usually 4318"
    )]
    Grpc(String),
    #[error("{0}: {1}")]
    File(String, String),
    #[error(
        "a client certificate needs both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY"
    )]
    HalfAnIdentity,
    #[error("{0}")]
    Exporting(String),
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|it| !it.is_empty())
}

/// The name and the value of an exporter's setting: the one for traces, or else that for all signals.
pub(super) fn setting(name: &str) -> Option<(String, String)> {
    ["TRACES_", ""].into_iter().find_map(|signal| {
        let name = format!("OTEL_EXPORTER_OTLP_{signal}{name}");
        variable(&name).map(|value| (name, value))
    })
}

pub(super) fn queue_size() -> usize {
    const BY_THE_SPECIFICATION: usize = 2048;
    let size = variable("OTEL_BSP_MAX_QUEUE_SIZE").and_then(|it| it.parse().ok());
    size.filter(|it| *it > 0).unwrap_or(BY_THE_SPECIFICATION)
}

/// Where spans are posted. `None` if traces are off.
pub(super) fn destination() -> Result<Option<Url>, SettingError> {
    const FOR_TRACES: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";
    const FOR_ALL: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
    let is_disabled =
        variable("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let endpoint = [FOR_TRACES, FOR_ALL]
        .into_iter()
        .find_map(|name| Some((name, variable(name)?)));
    let (false, Some((name, endpoint))) = (is_disabled, endpoint) else {
        return Ok(None);
    };
    let exporters = variable("OTEL_TRACES_EXPORTER").unwrap_or_else(|| "otlp".to_owned());
    let has = |name| {
        exporters
            .split(',')
            .any(|it| it.trim().eq_ignore_ascii_case(name))
    };
    match (has("none"), has("otlp")) {
        (true, _) => return Ok(None),
        (false, false) => return Err(SettingError::Exporter),
        (false, true) => {}
    }
    match setting("PROTOCOL") {
        Some((name, it)) if it.eq_ignore_ascii_case("grpc") => {
            return Err(SettingError::Grpc(name));
        }
        Some((name, it)) if !it.eq_ignore_ascii_case("http/protobuf") => {
            tracing::warn!("{name} is ignored: traces go out as http/protobuf");
        }
        _ => {}
    }
    let url = Url::parse(&endpoint).ok();
    let url = url.filter(|it| matches!(it.scheme(), "http" | "https"));
    let mut url = url.ok_or(SettingError::Endpoint(name))?;
    if name == FOR_ALL {
        let path = format!("{}/v1/traces", url.path().trim_end_matches('/'));
        url.set_path(&path);
    }
    Ok(Some(url))
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// A list such as `a=1,b=two%20words`.
pub(super) fn pairs(list: &str) -> impl Iterator<Item = (String, String)> {
    let pairs = list.split(',').filter_map(|it| it.split_once('='));
    pairs.map(|(name, value)| (name.trim().to_owned(), decoded(value.trim())))
}

/// The SDK's own would not decode the attributes, and would let them overrule `OTEL_SERVICE_NAME`.
pub(super) fn resource() -> Resource {
    let given = EnvResourceDetector::new().detect();
    let given =
        (given.iter()).map(|(key, value)| KeyValue::new(key.clone(), decoded(&value.as_str())));
    Resource::builder_empty()
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_service_name("chio")
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attributes(given)
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|it| KeyValue::new("service.name", it)))
        .build()
}

/// The keys in the collectors' headers and endpoints, whether or not traces are on.
pub(super) fn keys() -> Vec<Secret> {
    let mut settings = Vec::new();
    for (name, value) in std::env::vars_os() {
        if !is_a_collectors_key(name.as_encoded_bytes(), value.as_encoded_bytes()) {
            continue;
        }
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        if name.ends_with("HEADERS") {
            settings.extend(pairs(&value));
        } else if let Ok(url) = Url::parse(&value) {
            settings.push(("user".to_owned(), decoded(url.username())));
            settings.extend(
                url.password()
                    .map(|it| ("password".to_owned(), decoded(it))),
            );
            settings.extend(url.query_pairs().into_owned());
        }
    }
    let key = |(name, value): &(String, String)| {
        // What follows a scheme such as `Bearer`.
        let (scheme, key) = value.split_once(' ').unwrap_or(("", value));
        let shortest = match !scheme.is_empty() || names_a_secret_setting(name) {
            true => SHORTEST_KEY,
            false => SHORTEST_UNNAMED_KEY,
        };
        (key.len() >= shortest).then(|| Secret::new(key))
    };
    settings.iter().filter_map(key).collect()
}
