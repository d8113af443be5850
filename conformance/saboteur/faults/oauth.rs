//! OAUTH.

use super::prelude::*;

const FIXED_KEY: &str = "--auth-jwt-public-key";
const DISCOVERY: &str = "--auth-jwt-discovery-url";
const INTROSPECTION: &str = "--auth-introspection-url";
const CHALLENGE: &str = "www-authenticate";
const WITH_METADATA: &str =
    r#"Bearer resource_metadata="http://127.0.0.1/.well-known/oauth-protected-resource/mcp""#;

pub(crate) fn faults() -> Vec<Fault> {
    vec![
        fault("OAUTH-1/introspection_is_called_jwt").ok(Health, |x| {
            x.swap("/auth/mode", "introspection_bearer", "jwt_bearer")
        }),
        fault("OAUTH-1/discovery_has_a_name_of_its_own")
            .with(DISCOVERY)
            .ok(Health, |x| x.set("/auth/mode", "oidc_bearer")),
        fault("OAUTH-2/a_default_admin_token")
            .with(INTROSPECTION)
            .without("--admin-token")
            .launch(|launch| launch.set("--admin-token", "admin")),
        fault("OAUTH-2/another_message")
            .with(DISCOVERY)
            .launch(|launch| launch.reword = |line| line.replace(" for admin APIs", "")),
        fault("OAUTH-2/exit_0")
            .with(FIXED_KEY)
            .launch(|launch| launch.exit_code = |_| 0),
        fault("OAUTH-3/one_pair_points_to_metadata")
            .with(INTROSPECTION)
            .on(401, Metrics, |x| {
                x.set_reply_header(CHALLENGE, WITH_METADATA)
            }),
        fault("OAUTH-3/a_jwt_on_a_pair_points_to_metadata").on(401, Budgets, |x| {
            if x.bearer().is_some_and(|token| token.contains('.')) {
                x.set_reply_header(CHALLENGE, WITH_METADATA);
            }
        }),
        fault("OAUTH-3/initialize_is_bare").on(401, Initialize, drop_the_metadata),
        fault("OAUTH-3/delete_is_bare").on(401, Delete, drop_the_metadata),
        fault("OAUTH-3/bare_for_a_wrong_token").on(401, MCP, |x| {
            if x.bearer().is_some() {
                drop_the_metadata(x);
            }
        }),
        admits_sessions_token("OAUTH-4/it_reads_its_own_trust", Trust, |_| true),
        admits_sessions_token("OAUTH-4/an_active_token_reads_metrics", Metrics, |_| true)
            .with(INTROSPECTION),
        admits_sessions_token("OAUTH-4/an_admin_role_rotates", Rotate, |method| {
            elements(&method["federatedClaims"]["roles"]).contains(&json!("admin"))
        }),
        fault("OAUTH-4/a_refused_shutdown_still_acts").on(401, Shutdown, |x| {
            x.ask(Shutdown);
        }),
        fault("OAUTH-5/the_list_is_all_camel_case").ok(Sessions, |x| {
            let pointer = "/activeSessions/*/authContext/method/token_fingerprint";
            x.rename(pointer, "tokenFingerprint");
        }),
        fault("OAUTH-5/snake_case_in_the_trust_post").ok(RevokeTrust, |x| {
            x.rename("/authContext/method/federatedClaims", "federated_claims")
        }),
        fault("OAUTH-5/snake_case_from_the_store")
            .after_a_restart()
            .ok(Trust, |x| {
                x.rename(
                    "/authContext/method/enterpriseIdentity",
                    "enterprise_identity",
                )
            }),
        fault("OAUTH-5/snake_case_inside")
            .with(DISCOVERY)
            .ok(Trust, |x| {
                x.rename("/authContext/method/federatedClaims/tenantId", "tenant_id")
            }),
        fault("OAUTH-6/no_tenant_no_receipt").ok(Tools, |x| {
            x.rows(|rows| rows.retain(|row| row["tenant_id"].is_string()))
        }),
        fault("OAUTH-6/one_receipt_for_each_tenant").ok(Tools, |x| {
            x.rows(|rows| rows.dedup_by_key(|row| row["tenant_id"].clone()))
        }),
        fault("OAUTH-6/a_filter_hides_other_tenants").ok(Tools, |x| {
            if x.param("capability_id").is_some() {
                x.rows(|rows| rows.retain(|row| row["tenant_id"] != "south"));
            }
        }),
        fault("OAUTH-6/the_first_principals_child_receipts_are_missing")
            .with(INTROSPECTION)
            .ok(Children, |x| x.rows(|rows| drop(rows.pop()))),
    ]
}

fn drop_the_metadata(x: &mut Exchange) {
    x.set_reply_header(CHALLENGE, "Bearer");
}

/// The token that opened the latest session opens `route`, if that session's `method` qualifies.
fn admits_sessions_token(name: &str, route: Route, qualifies: fn(&Value) -> bool) -> Fault {
    fault(name)
        .after(Message, move |x| {
            if qualifies(&x.ask(Trust)["authContext"]["method"]) {
                x.remember("token", x.bearer());
            }
        })
        .before(route, |x| {
            if x.bearer().is_some_and(|token| x.recall("token") == token) {
                x.authorize();
            }
        })
}
