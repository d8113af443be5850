//! The texts of policies.

use super::Place;
use crate::ConfigurationStore;
use chio_types::api::policies::{NoPolicy, PolicyFile, PolicyText};

pub(super) async fn a_policy_is_found_by_a_prefix_that_it_alone_has(place: &Place) {
    let store = ConfigurationStore(place.open().await);
    let text = |number| PolicyText {
        files: vec![PolicyFile {
            hex: None,
            name: "ж.yaml".into(),
            text: format!("\u{feff}# ж {number}\r\n"),
        }],
    };
    // More than there are first digits.
    let texts = Vec::from_iter((0..17).map(text));
    for _ in 0..2 {
        store.keep_policies(&texts).await.unwrap();
    }
    let find = async |prefix: &str| store.policy(&prefix.parse().unwrap()).await.unwrap();
    let mut ambiguous = 0;
    for text in &texts {
        assert!(find(&text.hash()).await.unwrap() == *text);
        assert!(find(&text.hash()[..12]).await.unwrap() == *text);
        ambiguous += usize::from(matches!(
            find(&text.hash()[..1]).await,
            Err(NoPolicy::Ambiguous)
        ));
    }
    assert!(ambiguous >= 2);
    assert!(matches!(find("0000000000").await, Err(NoPolicy::Unknown)));
}
