//! `GET /admin/ext/console`: the operator's page. Its files hold no data, so they need no token.

use axum::Router;
use axum::http::HeaderName;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::Redirect;
use axum::routing::get;

/// With Trusted Types required and no policy allowed, no text can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'; \
                      trusted-types 'none'";

macro_rules! files {
    ($media_type:literal: $($name:literal),+) => {
        [$((concat!("/", $name), $media_type, include_str!($name))),+]
    };
}

pub(crate) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let page = [("", "text/html; charset=utf-8", include_str!("page.html"))];
    let scripts = files!("text/javascript; charset=utf-8":
        "main.js", "api.js", "dom.js", "text.js", "actions.js", "overview.js", "approvals.js",
        "servers.js", "sessions.js", "receipts.js", "blocks.js", "listing.js", "search.js", "admin-log.js",
        "policy.js");
    let files = (page.into_iter().chain(scripts))
        .chain(files!("text/css; charset=utf-8": "style.css"))
        .chain(files!("image/svg+xml": "icon.svg"));

    // The page's links are relative, so that it works behind a path prefix.
    let without_slash = get(Redirect::permanent("../console"));
    let router = Router::new().route("/admin/ext/console/", without_slash);
    files.fold(router, |router, (name, media_type, content)| {
        let headers = [
            (CONTENT_TYPE, media_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "same-origin"),
            (CACHE_CONTROL, "no-store"),
            (
                HeaderName::from_static("cross-origin-opener-policy"),
                "same-origin",
            ),
        ];
        router.route(
            &format!("/admin/ext/console{name}"),
            get((headers, content)),
        )
    })
}
