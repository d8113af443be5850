//! Tours: several scenarios, one after another on one edge. A default run plays each of them alone
//! in its first mode, and leaves the other modes to its tour, at one start for them all.
//!
//! A scenario may join a tour if its brief play starts one edge, which the tour's launch can stand
//! for. One that needs an empty list or the first key must come before any that changes it.

use std::sync::LazyLock;

use super::prelude::*;
use super::{Scenario, alone};
use crate::mode::{Modes, Spread};

pub(super) struct Tour {
    name: &'static str,
    modes: Modes,
    launch: fn(&Context) -> Launch,
    visits: &'static [&'static str],
}

const TOURS: &[Tour] = &[
    Tour {
        name: "tour/refusals",
        modes: EVERY_MODE,
        launch: with_endless_grace,
        visits: &[
            "start/the_ready_line_names_the_bound_port",
            "route/other_methods_are_refused_and_change_nothing",
            "session/an_unknown_id_is_404",
            "revoke/the_body_needs_capability_id",
            "gate/a_refused_write_changes_nothing",
            "route/refusals_are_bare_text",
            "gate/a_bad_query_is_refused_before_the_gate",
            "gate/a_bad_body_is_refused_before_the_gate",
            "start/each_token_opens_only_its_own_side",
            "gate/no_session_and_no_restart_opens_it",
            "route/every_pair_answers_on_the_mcp_socket",
        ],
    },
    Tour {
        name: "tour/views",
        modes: EVERY_MODE,
        launch: with_endless_grace,
        visits: &[
            "session/each_session_is_listed_once",
            "session/the_auth_context_says_who_opened_it",
            "session/ownership_follows_the_streams",
            "session/ownership_outlasts_a_mishap",
            "session/ownership_has_its_keys_in_every_state",
            "session/both_views_show_the_same_capabilities",
            "life/every_request_on_mcp_is_activity",
            "life/an_admin_read_is_no_activity",
            "health/use_and_a_restart_change_no_configuration",
            "health/the_authority_block_is_the_authority_route",
            "metrics/no_series_names_a_session",
        ],
    },
    Tour {
        name: "tour/writes",
        modes: EVERY_MODE,
        launch: with_endless_grace,
        visits: &[
            "life/a_draining_session_waits_for_its_deadline",
            "life/ending_one_session_leaves_the_others_alone",
            "authority/rotation_affects_only_future_sessions",
            "revoke/revoking_a_session_counts_what_was_new",
            "revoke/a_revoked_call_never_reaches_the_child",
            "revoke/a_revocation_binds_whatever_the_session_is_doing",
            "authority/a_session_keeps_its_key_whatever_it_is_doing",
        ],
    },
    Tour {
        name: "tour/receipts",
        modes: EVERY_MODE,
        launch: Context::edge,
        visits: &[
            "session/a_fresh_edge_lists_none",
            "revoke/a_revocation_is_new_once_and_then_listed",
            "receipt/a_call_leaves_one_tool_receipt",
            "receipt/an_unknown_query_key_is_ignored",
            "receipt/a_child_receipt_names_its_parent",
            "receipt/envelopes_are_camel_case_and_receipts_snake_case",
            "format/receipts_verify",
            "format/a_receipt_holds_the_hash_of_what_was_answered",
            "health/the_default_timings_are_reported_and_used",
        ],
    },
    // The two scenarios of ENFORCE have a tour each, or they would use up the allowance of `/mcp`.
    Tour {
        name: "tour/bearers",
        modes: EVERY_MODE,
        launch: with_endless_grace,
        visits: &[
            "revoke/a_revocation_names_one_id_exactly",
            "enforce/mcp_needs_the_right_bearer",
            "gate/no_token_is_401",
            "gate/a_wrong_token_is_401",
            "gate/a_malformed_header_counts_as_no_token",
        ],
    },
    Tour {
        name: "tour/origins",
        modes: EVERY_MODE,
        launch: with_endless_grace,
        visits: &[
            "receipt/sampling_leaves_one_child_receipt",
            "revoke/the_first_revocation_sets_the_time",
            "enforce/mcp_refuses_a_foreign_origin",
            "gate/a_foreign_origin_is_403",
            "gate/the_403_comes_before_the_401",
            "gate/the_admin_token_opens_every_pair_from_no_origin_or_a_local_one",
        ],
    },
    Tour {
        name: "tour/oauth",
        modes: OAUTH,
        launch: with_endless_grace,
        visits: &[
            "oauth/only_the_challenge_of_mcp_points_to_metadata",
            "oauth/a_token_that_opens_a_session_opens_no_pair",
            "oauth/only_the_two_identity_objects_are_camel_case",
            "oauth/a_session_is_its_principals_alone",
        ],
    },
    Tour {
        name: "tour/forward",
        modes: FORWARDED,
        launch: with_endless_grace,
        visits: &[
            "forward/budget_rows_keep_their_costs",
            "forward/the_unfiltered_revocation_list_has_no_revoked_key",
            "forward/filters_and_the_clamped_limit_reach_the_plane",
            "forward/the_trust_post_revokes_each_capability_at_the_plane",
            "forward/the_trust_routes_make_one_call_for_each_capability",
            "forward/a_revocation_that_fails_is_not_counted",
            "forward/the_trust_read_takes_each_flag_from_the_plane",
            "forward/writes_are_made_at_the_plane",
            "forward/a_slow_plane_is_waited_for",
            "forward/the_other_four_never_call_the_plane",
            "forward/the_rest_of_the_trust_read_is_local",
            "forward/keys_that_the_edge_does_not_know_are_passed_on",
            "forward/a_revocation_at_the_plane_stops_calls",
        ],
    },
];

pub(super) static SCENARIOS: LazyLock<Vec<Scenario>> =
    LazyLock::new(|| TOURS.iter().map(Tour::as_a_scenario).collect());

pub(super) fn is_visited(scenario: &str) -> bool {
    TOURS.iter().any(|tour| tour.visits.contains(&scenario))
}

fn with_endless_grace(cx: &Context) -> Launch {
    cx.edge().timing(DrainGrace, NEVER)
}

impl Tour {
    pub(super) fn visited(&self) -> impl Iterator<Item = &'static Scenario> {
        (self.visits.iter()).filter_map(|name| alone().find(|it| it.name == *name))
    }

    fn as_a_scenario(&'static self) -> Scenario {
        let mut requirements = Vec::new();
        for id in self.visited().flat_map(|scenario| scenario.requirements) {
            if !requirements.contains(id) {
                requirements.push(*id);
            }
        }
        let mut steps = vec![
            "Start one edge, and run these scenarios on it in turn, each up to its first restart or further edge. After one that falls short, start a fresh edge.",
        ];
        steps.extend(self.visits);
        Scenario {
            name: self.name,
            steps: steps.leak(),
            requirements: requirements.leak(),
            modes: self.modes,
            spread: Spread::EachValue,
            script: super::Script::Tour(self),
        }
    }

    pub(super) async fn play(&self, cx: &Context) -> Result<()> {
        let mut unspoilt = None;
        for scenario in self.visited() {
            let edge = match unspoilt.take() {
                Some(edge) => edge,
                None => (self.launch)(cx).start().await?,
            };
            let steps = Box::pin(scenario.run(cx));
            match (cx.visit(scenario.name, scenario.requirements, &edge, steps)).await {
                true => unspoilt = Some(edge),
                false => {
                    // The next edge has another history than a build that passed would have.
                    cx.race();
                    edge.kill().await?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tour_visits_scenarios_that_exist_and_have_its_modes() {
        for tour in TOURS {
            assert_eq!(tour.visited().count(), tour.visits.len(), "{}", tour.name);
            for scenario in tour.visited() {
                let has_the_same = scenario.modes.iter().eq(tour.modes.iter());
                assert!(has_the_same, "{}", scenario.name);
                assert_eq!(scenario.needs(), tour.as_a_scenario().needs());
            }
        }
    }
}
