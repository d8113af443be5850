//! Keeping and finding receipts. A store never looks inside one, so these are not signed.

use futures_util::future::try_join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::Place;
use crate::receipt::{Facet, Kind, Signed};
use crate::store::{Head, Order, ReceiptStore, Selection};
use crate::types::clock::UnixSeconds;

fn receipt(kind: Kind, id: usize, at: u64, facets: [String; 6]) -> Signed {
    Signed {
        kind,
        id: id.to_string(),
        timestamp: UnixSeconds(at),
        facets,
        text: id.to_string(),
    }
}

async fn numbers(store: &ReceiptStore, kind: Kind, selection: &Selection) -> Vec<u64> {
    let rows = store.select(kind, selection).await.unwrap();
    rows.iter().map(|row| row.number).collect()
}

pub async fn each_receipt_is_kept_once_and_numbered_without_gaps(place: &Place) {
    let stores = place.open_twice().await.map(ReceiptStore);
    for batch in 0..7 {
        let sends = (batch * 20..batch * 20 + 20).map(|turn| {
            stores[turn % 2].accept(receipt(Kind::Tool, turn / 2, 1, Default::default()))
        });
        try_join_all(sends).await.unwrap();
    }
    let all = Selection {
        order: Order::Oldest,
        limit: 200,
        ..Selection::default()
    };
    assert_eq!(
        numbers(&stores[0], Kind::Tool, &all).await,
        Vec::from_iter(1..=70)
    );

    assert_eq!(stores[1].head(Kind::Child).await.unwrap(), None);
    stores[0]
        .accept(receipt(Kind::Child, 5, 1, Default::default()))
        .await
        .unwrap();
    assert_eq!(
        stores[1].head(Kind::Child).await.unwrap(),
        Some(Head {
            id: "5".to_owned(),
            number: 1
        })
    );
}

pub async fn every_selection_finds_what_a_scan_would(place: &Place) {
    let store = ReceiptStore(place.open().await);
    let mut random = StdRng::seed_from_u64(1);
    for kind in Kind::ALL {
        let mut all = Vec::new();
        for id in 0..290 {
            // Mostly in order, with a few that come late and a few from a clock that is ahead.
            let at = if random.random_ratio(1, 70) {
                random.random_range(0..120)
            } else {
                id as u64 / 3
            };
            all.push(receipt(
                kind,
                id,
                at,
                std::array::from_fn(|_| random.random_range(0..3).to_string()),
            ));
            store.accept(all[id].clone()).await.unwrap();
        }
        for _ in 0..250 {
            let selection = any_selection(kind, &mut random);
            assert_eq!(
                numbers(&store, kind, &selection).await,
                scan(&all, &selection),
                "{selection:?}"
            );
        }
    }
}

fn any_selection(kind: Kind, random: &mut StdRng) -> Selection {
    let mut sometimes = |one_in, below: u64| {
        random
            .random_ratio(1, one_in)
            .then(|| random.random_range(0..below))
    };
    let facets = kind
        .facets()
        .into_iter()
        .filter_map(|facet| Some((facet, sometimes(6, 4)?.to_string())));
    Selection {
        facets: facets.collect(),
        after: sometimes(2, 300).unwrap_or(0),
        since: sometimes(2, 125).map(UnixSeconds),
        until: sometimes(2, 125).map(UnixSeconds),
        order: sometimes(2, 1).map_or(Order::Newest, |_| Order::Oldest),
        limit: sometimes(2, 9).map_or(200, |limit| limit + 1),
    }
}

fn scan(all: &[Signed], selection: &Selection) -> Vec<u64> {
    let matching = (1..).zip(all).filter(|(number, receipt)| {
        let facets: Vec<_> = receipt
            .kind
            .facets()
            .into_iter()
            .zip(receipt.facets.clone())
            .collect();
        *number > selection.after
            && selection
                .since
                .is_none_or(|since| receipt.timestamp >= since)
            && selection
                .until
                .is_none_or(|until| receipt.timestamp <= until)
            && selection
                .facets
                .iter()
                .all(|wanted| facets.contains(wanted))
    });
    let mut numbers: Vec<_> = matching.map(|(number, _)| number).collect();
    if selection.order == Order::Newest {
        numbers.reverse();
    }
    numbers.truncate(selection.limit as usize);
    numbers
}

pub async fn any_text_can_be_a_filter(place: &Place) {
    let store = ReceiptStore(place.open().await);
    let long: String = (0..2000)
        .map(|number| format!("{:x}", number * 7919 % 65_521))
        .collect();
    let values = [
        "",
        "a",
        "a\0b",
        "A",
        "%",
        "' OR ''='",
        "?1",
        "é",
        "sha256:a",
        &long,
        &long[..long.len() - 1],
    ];
    // Enough rounds that the first is in the index.
    for (id, value) in values.iter().cycle().take(values.len() * 6).enumerate() {
        store
            .accept(receipt(
                Kind::Tool,
                id,
                1,
                std::array::from_fn(|_| (*value).to_owned()),
            ))
            .await
            .unwrap();
    }
    for (first, value) in (1..).zip(values) {
        let facets = vec![(Facet::ToolName, value.to_owned())];
        let selection = Selection {
            facets,
            order: Order::Oldest,
            limit: 200,
            ..Selection::default()
        };
        let expected = Vec::from_iter((first..).step_by(values.len()).take(6));
        assert_eq!(numbers(&store, Kind::Tool, &selection).await, expected);
    }
}
