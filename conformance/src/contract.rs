//! The OpenAPI document of the admin API, and where a reply departs from it.

use std::collections::HashMap;
use std::sync::LazyLock;

use boon::{Compiler, ErrorKind, SchemaIndex, Schemas, ValidationError};
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::formats::media_type;

pub(crate) const DOCUMENT: &str = include_str!("../../docs/openapi.json");
const ADDRESS: &str = "urn:chio:admin-api";
/// The rows of a list mostly depart in the same way.
const MOST_DEPARTURES: usize = 8;

static CONTRACT: LazyLock<Contract> = LazyLock::new(Contract::compile);
static OPERATIONS: LazyLock<Vec<Operation>> = LazyLock::new(Operation::all);

struct Contract {
    document: Value,
    schemas: Schemas,
    /// Each schema of a body or a header, by its JSON pointer in the document.
    compiled: HashMap<String, SchemaIndex>,
}

/// One method on one path.
pub(crate) struct Operation {
    /// Such as `GET /admin/sessions/{session_id}/trust`.
    pub name: String,
    method: String,
    template: &'static str,
    pointer: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Departure {
    /// `status`, `content type`, `header NAME` or `body`.
    pub part: String,
    /// Into the body.
    pub pointer: String,
    pub expected: String,
    pub actual: String,
}

impl Operation {
    pub(crate) fn find(method: &str, path: &str) -> Option<&'static Self> {
        let fits = |operation: &&Self| {
            let mut given = path.split('/');
            let mut has = |part: &str| {
                given
                    .next()
                    .is_some_and(|it| part == it || (part.starts_with('{') && !it.is_empty()))
            };
            operation.method == method
                && operation.template.split('/').all(&mut has)
                && given.next().is_none()
        };
        OPERATIONS.iter().find(fits)
    }

    fn all() -> Vec<Self> {
        let mut all = Vec::new();
        for template in CONTRACT.keys("/paths") {
            let item = format!("/paths/{}", escape(template));
            all.extend(CONTRACT.keys(&item).map(|method| Self {
                name: format!("{} {template}", method.to_uppercase()),
                pointer: format!("{item}/{method}"),
                method: method.to_uppercase(),
                template,
            }));
        }
        all
    }

    pub(crate) fn departures(
        &self,
        status: u16,
        headers: &HeaderMap,
        body: &str,
    ) -> Vec<Departure> {
        let responses = format!("{}/responses", self.pointer);
        let codes = [status.to_string(), format!("{}XX", status / 100)];
        let response =
            (codes.iter()).find_map(|code| CONTRACT.resolve(format!("{responses}/{code}")));
        let Some(response) = response else {
            return vec![Departure::new("status", "200, or a refusal", status)];
        };
        let header = |name: &str| {
            headers
                .get(name)
                .map(|it| String::from_utf8_lossy(it.as_bytes()))
        };
        let mut departures = Vec::new();
        for name in CONTRACT.keys(&format!("{response}/headers")) {
            let schema = format!("{response}/headers/{name}/schema");
            let part = format!("header {}", name.to_lowercase());
            CONTRACT.validate(&schema, &header(name).into(), &part, &mut departures);
        }
        // Each response has one media type, or none if its words are free.
        let Some(media_type) = CONTRACT.keys(&format!("{response}/content")).next() else {
            return departures;
        };
        let content_type = header("content-type").unwrap_or_default();
        let essence = media_type::essence(&content_type);
        if !media_type::fits(&content_type, media_type) {
            departures.push(Departure::new(
                "content type",
                media_type,
                format!("{essence:?}"),
            ));
        }
        let value = match media_type.as_str() {
            "application/json" => serde_json::from_str(body).unwrap_or_else(|_| body.into()),
            _ => body.into(),
        };
        let schema = format!("{response}/content/{}/schema", escape(media_type));
        CONTRACT.validate(&schema, &value, "body", &mut departures);
        departures
    }
}

impl Departure {
    fn new(part: &str, expected: impl ToString, actual: impl ToString) -> Self {
        Self {
            part: part.to_owned(),
            pointer: String::new(),
            expected: expected.to_string(),
            actual: actual.to_string(),
        }
    }
}

impl Contract {
    fn compile() -> Self {
        const VALID: &str = "the embedded contract is valid";
        let document: Value = serde_json::from_str(DOCUMENT).expect(VALID);
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler
            .add_resource(ADDRESS, document.clone())
            .expect(VALID);
        let mut compiled = HashMap::new();
        for pointer in schema_pointers(String::new(), &document) {
            let fragment = pointer.replace('{', "%7B").replace('}', "%7D");
            let schema = compiler.compile(&format!("{ADDRESS}#{fragment}"), &mut schemas);
            compiled.insert(pointer, schema.expect(VALID));
        }
        Self {
            document,
            schemas,
            compiled,
        }
    }

    fn keys(&self, pointer: &str) -> impl Iterator<Item = &String> + use<'_> {
        let object = self.document.pointer(pointer).and_then(Value::as_object);
        object.into_iter().flat_map(|object| object.keys())
    }

    /// Where the object at `pointer` is written out: there, or at its `$ref`.
    fn resolve(&self, pointer: String) -> Option<String> {
        let target = self.document.pointer(&pointer)?["$ref"].as_str();
        Some(target.map_or(pointer, |it| it.trim_start_matches('#').to_owned()))
    }

    fn validate(&self, schema: &str, value: &Value, part: &str, found: &mut Vec<Departure>) {
        if let Err(error) = self.schemas.validate(value, self.compiled[schema]) {
            collect(&error, value, part, found);
        }
    }
}

fn schema_pointers(pointer: String, value: &Value) -> Vec<String> {
    if pointer.ends_with("/schema") {
        return vec![pointer];
    }
    let members = value.as_object().into_iter().flatten();
    members
        .flat_map(|(key, member)| schema_pointers(format!("{pointer}/{}", escape(key)), member))
        .collect()
}

fn collect(error: &ValidationError<'_, '_>, whole: &Value, part: &str, found: &mut Vec<Departure>) {
    let mut add = |key: Option<&str>, expected: &str| {
        if found.len() < MOST_DEPARTURES {
            let key = key.map_or(String::new(), |key| format!("/{key}"));
            let pointer = format!("{}{key}", error.instance_location);
            let actual =
                (whole.pointer(&pointer)).map_or("no such key".to_owned(), Value::to_string);
            found.push(Departure {
                pointer,
                ..Departure::new(part, expected, actual)
            });
        }
    };
    let either = |choices: Vec<String>| choices.join(" or ");
    match &error.kind {
        // The other choice is always null.
        ErrorKind::AnyOf => {
            (error.causes.iter().take(1)).for_each(|it| collect(it, whole, part, found))
        }
        _ if !error.causes.is_empty() => {
            (error.causes.iter()).for_each(|it| collect(it, whole, part, found))
        }
        ErrorKind::Required { want } => want.iter().for_each(|key| add(Some(key), "this key")),
        ErrorKind::Type { want, .. } => add(
            None,
            &either(want.iter().map(|it| it.to_string()).collect()),
        ),
        ErrorKind::Enum { want } => add(None, &either(want.iter().map(Value::to_string).collect())),
        ErrorKind::Const { want } => add(None, &want.to_string()),
        ErrorKind::Pattern { want, .. } => add(None, &format!("a match of {want}")),
        ErrorKind::Minimum { want, .. } => add(None, &format!("at least {want}")),
        ErrorKind::Maximum { want, .. } => add(None, &format!("at most {want}")),
        other => add(None, &other.to_string()),
    }
}

fn escape(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::harness::Endpoint;

    fn departures(request: &str, status: u16, media_type: &str, body: &str) -> Vec<String> {
        let (method, path) = request.split_once(' ').unwrap();
        let mut headers = HeaderMap::new();
        headers.insert("content-type", media_type.parse().unwrap());
        let operation = Operation::find(method, path).unwrap();
        let describe = |it: Departure| {
            format!(
                "{}{}: {}, not {}",
                it.part, it.pointer, it.expected, it.actual
            )
        };
        let found = operation.departures(status, &headers, body);
        found.into_iter().map(describe).collect()
    }

    #[test]
    fn it_has_the_fourteen_operations_and_no_other() {
        for endpoint in Endpoint::ALL {
            assert!(Operation::find(endpoint.method().as_str(), &endpoint.path("id")).is_some());
        }
        assert_eq!(DOCUMENT.matches("operationId").count(), 14);
        for (method, path) in [("PUT", "/admin/health"), ("GET", "/admin/sessions//trust")] {
            assert!(Operation::find(method, path).is_none());
        }
    }

    #[test]
    fn extra_keys_and_the_words_of_a_failure_are_free() {
        let body = json!({"capabilityId": "a", "revoked": true, "newlyRevoked": false, "by": 1});
        for (status, media_type, body) in [
            (200, "Application/JSON; charset=utf-8", &*body.to_string()),
            (403, "text/plain", "invalid Origin header"),
            (418, "text/html", "<p>"),
            (503, "application/json", "{}"),
        ] {
            let found = departures("POST /admin/revocations", status, media_type, body);
            assert_eq!(found, [""; 0]);
        }
    }

    #[test]
    fn each_departure_is_named_with_its_place() {
        let page = json!({
            "configured": true, "backend": "sqlite", "count": "1",
            "revocations": [{"revokedAt": 1_798_219_630_322_u64}],
        });
        let mut found = departures(
            "GET /admin/revocations",
            200,
            "text/plain",
            &page.to_string(),
        );
        found.sort();
        assert_eq!(
            found,
            [
                r#"body/count: integer, not "1""#,
                "body/revocations/0/capabilityId: this key, not no such key",
                "body/revocations/0/revokedAt: at most 9999999999, not 1798219630322",
                r#"content type: application/json, not "text/plain""#,
            ]
        );
        for (status, body, departure) in [
            (204, "", "status: 200, or a refusal, not 204"),
            (404, "gone", r#"body: "unknown MCP session", not "gone""#),
            (
                401,
                "missing or invalid bearer token",
                "header www-authenticate: string, not null",
            ),
        ] {
            let found = departures("POST /admin/sessions/a/drain", status, "text/plain", body);
            assert_eq!(found, [departure]);
        }
    }

    #[test]
    fn it_accepts_what_chio_0_1_2_answered() {
        let recordings = include_str!("../../fixtures/chio-0.1.2/replies.json");
        let mut judged = 0;
        for recorded in serde_json::from_str::<Vec<Value>>(recordings).unwrap() {
            let (scenario, name) = recorded["snapshot"]
                .as_str()
                .unwrap()
                .split_once("__")
                .unwrap();
            let request = &crate::snapshot::stored(scenario, name).unwrap()["request"];
            let words: Vec<_> = request
                .as_str()
                .unwrap()
                .split([' ', '?'])
                .take(2)
                .collect();
            let is_whole = recorded["status"] == 200 && recorded.get("part").is_none();
            if is_whole && recorded["body"].is_object() && words[1].starts_with("/admin/") {
                let body = recorded["body"].to_string();
                let found = departures(&words.join(" "), 200, "application/json", &body);
                assert_eq!(found, [""; 0], "{name}");
                judged += 1;
            }
        }
        assert!(judged > 10, "{judged}");
    }
}
