//! AUTHORITY.

use super::prelude::*;

const DB: &str = "--authority-db";
const SEED: &str = "--authority-seed-file";

pub(crate) fn faults() -> Vec<Fault> {
    vec![
        fault("AUTHORITY-1/another_backend_name")
            .ok(Authority, |x| x.swap("/backend", "sqlite", "db")),
        fault("AUTHORITY-1/no_trusted_keys").ok(Authority, |x| x.remove("/trustedPublicKeys")),
        fault("AUTHORITY-1/no_time_before_a_rotation").ok(Authority, |x| {
            if x.json["generation"] == 1 {
                x.set("/rotatedAt", Value::Null);
            }
        }),
        fault("AUTHORITY-1/no_time_after_a_rotation").ok(Authority, |x| {
            if x.json["generation"] != 1 {
                x.remove("/rotatedAt");
            }
        }),
        fault("AUTHORITY-2/a_null_generation")
            .with(SEED)
            .ok(Authority, |x| x.set("/generation", Value::Null)),
        fault("AUTHORITY-2/a_rotation_has_a_generation")
            .with(SEED)
            .ok(Rotate, |x| x.set("/generation", 2)),
        fault("AUTHORITY-2/camel_case")
            .ok(Authority, |x| x.swap("/backend", "seed_file", "seedFile")),
        fault("AUTHORITY-3/the_seed_file_first")
            .with(SEED)
            .launch(|l| l.unset(DB)),
        fault("AUTHORITY-4/false_under_sqlite")
            .with(DB)
            .ok(Authority, deny_future_only),
        fault("AUTHORITY-4/false_under_a_seed_file")
            .with(SEED)
            .ok(Authority, deny_future_only),
        fault("AUTHORITY-4/false_with_no_backend")
            .without(DB)
            .without(SEED)
            .ok(Authority, deny_future_only),
        fault("AUTHORITY-4/false_in_a_rotation").ok(Rotate, deny_future_only),
        fault("AUTHORITY-5/a_seed_file_never_rotates")
            .with(SEED)
            .before(Rotate, |x| x.divert(Authority)),
        fault("AUTHORITY-5/only_the_first_rotation_works").before(Rotate, |x| {
            if x.count("rotations") > 1 {
                x.divert(Authority);
            }
        }),
        fault("AUTHORITY-5/it_rotates_twice").before(Rotate, |x| drop(x.ask(Rotate))),
        fault("AUTHORITY-5/the_read_keeps_the_key").ok(Authority, |x| x.freeze("/publicKey")),
        fault("AUTHORITY-5/the_read_keeps_the_generation")
            .ok(Authority, |x| x.freeze("/generation")),
        fault("AUTHORITY-5/the_reply_has_the_old_key")
            .before(Rotate, |x| {
                x.remember("key", x.ask(Authority)["publicKey"].take())
            })
            .ok(Rotate, |x| x.set("/publicKey", x.recall("key"))),
        fault("AUTHORITY-5/a_restart_forgets_it")
            .after_a_restart()
            .launch(|l| l.forget(DB)),
        keeps_the_first_key(
            "AUTHORITY-6/one_capability_has_the_old_key",
            Trust,
            "/capabilities/1",
        ),
        keeps_the_first_key(
            "AUTHORITY-6/a_seed_file_is_read_once",
            Trust,
            "/capabilities/*",
        )
        .with(SEED),
        fault("AUTHORITY-6/the_first_key_after_a_restart")
            .after_a_restart()
            .ok(Trust, |x| {
                let first = x.ask(Authority)["trustedPublicKeys"][0].take();
                x.set("/capabilities/*/issuerPublicKey", first);
            }),
        keeps_the_first_key(
            "AUTHORITY-6/the_list_has_the_old_key",
            Sessions,
            "/*/*/capabilities/*",
        ),
        shows_the_current_key(
            "AUTHORITY-7/one_capability_is_reissued",
            Trust,
            "/capabilities/1",
        ),
        shows_the_current_key(
            "AUTHORITY-7/a_tombstone_has_the_new_key",
            Sessions,
            "/terminalSessions/*/capabilities/*",
        ),
        shows_the_current_key(
            "AUTHORITY-7/the_list_has_the_new_key",
            Sessions,
            "/*/*/capabilities/*",
        ),
        noting_rotations("AUTHORITY-7/a_capability_is_lost").ok(Trust, |x| {
            if x.recall("rotated") == true {
                x.list("/capabilities", |all| all.truncate(1));
            }
        }),
        fault("AUTHORITY-8/the_first_capability_is_revoked").ok(Rotate, revoke_in_each_session(0)),
        fault("AUTHORITY-8/the_second_capability_is_revoked").ok(Rotate, revoke_in_each_session(1)),
        fault("AUTHORITY-8/a_seed_file_revokes")
            .with(SEED)
            .ok(Rotate, revoke_in_each_session(0)),
        fault("AUTHORITY-8/only_the_previous_key_is_trusted")
            .with(DB)
            .ok(Rotate, |x| {
                if x.count("rotations") > 1 {
                    revoke_in_each_session(0)(x);
                }
            }),
        fault("AUTHORITY-9/the_key_is_cached").ok(Authority, cached("/publicKey")),
        fault("AUTHORITY-9/the_generation_is_cached").ok(Authority, cached("/generation")),
        noting_rotations("AUTHORITY-9/it_issues_under_its_own_key")
            .ok([Authority, Health, Initialize], note_the_first_key)
            .ok(Trust, |x| {
                if x.recall("rotated") != true {
                    x.set("/capabilities/*/issuerPublicKey", x.recall("first key"));
                }
            }),
        fault("AUTHORITY-10/configured").ok(Authority, |x| x.set("/configured", true)),
        fault("AUTHORITY-10/a_400").on(409, Rotate, |x| x.status = 400),
        fault("AUTHORITY-10/the_session_store_will_do")
            .with("--session-db")
            .on(409, Rotate, |x| x.answer_json(200, x.ask(Authority))),
        fault("AUTHORITY-11/one_generation_twice").ok(Rotate, |x| {
            x.number("/generation", |generation| {
                if generation == 200 { 199 } else { generation }
            })
        }),
        fault("AUTHORITY-11/the_database_is_locked_once").before(Rotate, |x| {
            if x.count("rotations") == 40 {
                x.answer(500, "database is locked");
            }
        }),
    ]
}

fn deny_future_only(x: &mut Exchange) {
    x.set("/appliesToFutureSessionsOnly", false);
}

fn noting_rotations(name: &str) -> Fault {
    fault(name).ok(Rotate, |x| x.remember("rotated", true))
}

fn note_the_first_key(x: &mut Exchange) {
    if x.recall("first key").is_null() {
        x.remember("first key", x.ask(Authority)["publicKey"].take());
    }
}

fn keeps_the_first_key(name: &str, route: Route, capabilities: &'static str) -> Fault {
    fault(name)
        .before([Rotate, route], note_the_first_key)
        .ok(route, move |x| {
            x.set(
                &format!("{capabilities}/issuerPublicKey"),
                x.recall("first key"),
            )
        })
}

fn shows_the_current_key(name: &str, route: Route, capabilities: &'static str) -> Fault {
    fault(name).ok(route, move |x| {
        let key = x.ask(Authority)["publicKey"].take();
        x.set(&format!("{capabilities}/issuerPublicKey"), key);
    })
}

fn revoke_in_each_session(index: usize) -> impl Fn(&mut Exchange) {
    move |x| {
        for session in elements(&x.ask(Sessions)["activeSessions"]) {
            x.revoke(&session["capabilities"][index]["id"]);
        }
    }
}

fn cached(pointer: &'static str) -> impl Fn(&mut Exchange) {
    move |x| x.freeze(pointer)
}
