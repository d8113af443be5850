//! Keeping and finding receipts. A store never looks inside one, so these are not signed.

use futures_util::future::try_join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::Place;
use crate::{ReceiptStore, Selection};
use chio_receipt::{Facet, Kind, Signed};
use chio_types::api::receipts::Order;
use chio_types::clock::UnixSeconds;
use chio_types::keys::SecretKey;

fn receipt(kind: Kind, id: usize, at: u64, facets: [String; 6]) -> Vec<Signed> {
    vec![Signed {
        kind,
        id: id.to_string().into(),
        timestamp: UnixSeconds(at),
        signer: "0".repeat(64).parse().unwrap(),
        chain_number: None,
        facets: facets[..kind.facets().len()].into(),
        text: id.to_string(),
    }]
}

async fn numbers(store: &ReceiptStore, kind: Kind, selection: &Selection) -> Vec<u64> {
    let rows = store.select(kind, selection).await.unwrap();
    rows.iter().map(|row| row.number).collect()
}

pub(super) async fn each_receipt_is_kept_once_and_numbered_without_gaps(place: &Place) {
    let stores = place.open_twice().await.map(ReceiptStore::new);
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

    assert_eq!(stores[1].end(Kind::Child).await.unwrap().number, 0);
    stores[0]
        .accept(receipt(Kind::Child, 5, 1, Default::default()))
        .await
        .unwrap();
    let end = stores[1].end(Kind::Child).await.unwrap();
    assert_eq!((end.id.as_str(), end.number), ("5", 1));
}

pub(super) async fn a_batch_keeps_its_order_and_skips_what_came_before(place: &Place) {
    let store = ReceiptStore::new(place.open().await);
    let of = |kind, ids: &[usize]| {
        Vec::from_iter(
            ids.iter()
                .flat_map(|id| receipt(kind, *id, 1, Default::default())),
        )
    };
    store.accept(of(Kind::Tool, &[50, 30])).await.unwrap();
    let falling = Vec::from_iter((0..60).rev());
    let batch = [
        of(Kind::Tool, &[99, 99, 50]),
        of(Kind::Child, &[99, 7]),
        of(Kind::Tool, &falling),
    ];
    store.accept(batch.concat()).await.unwrap();

    let all = Selection {
        order: Order::Oldest,
        limit: 200,
        ..Selection::default()
    };
    let new = falling.into_iter().filter(|id| ![50, 30].contains(id));
    for (kind, ids) in [
        (
            Kind::Tool,
            Vec::from_iter([50, 30, 99].into_iter().chain(new)),
        ),
        (Kind::Child, vec![99, 7]),
    ] {
        let rows = store.select(kind, &all).await.unwrap();
        let kept = Vec::from_iter(rows.iter().map(|row| (row.number, row.receipt.to_string())));
        assert_eq!(
            kept,
            Vec::from_iter((1..).zip(ids.iter().map(usize::to_string)))
        );
    }
}

pub(super) async fn every_selection_finds_what_a_scan_would(place: &Place) {
    let store = ReceiptStore::new(place.open().await);
    let mut random = StdRng::seed_from_u64(1);
    for kind in [Kind::Tool, Kind::Child, Kind::Read] {
        let mut all = Vec::new();
        for id in 0..600 {
            // Mostly in order, with a few that come late, a few from a clock that is ahead,
            // and a clock that steps back.
            let at = if random.random_ratio(1, 70) {
                random.random_range(0..120)
            } else {
                id as u64 % 400 / 3
            };
            all.extend(receipt(
                kind,
                id,
                at,
                std::array::from_fn(|_| random.random_range(0..3).to_string()),
            ));
        }
        for (step, receipts) in all.chunks(37).enumerate() {
            store.accept(receipts.into()).await.unwrap();
            if step % 3 == 2 {
                // Two planes may index at once.
                tokio::try_join!(store.index_step(kind), store.index_step(kind)).unwrap();
            }
        }
        let mut pruned = 0;
        for round in 0..300 {
            if round == 200 {
                pruned = store
                    .prune_step(kind, UnixSeconds(45), 256, &SecretKey::generate())
                    .await
                    .unwrap();
                assert_eq!(
                    pruned as usize,
                    all.iter().take_while(|old| old.timestamp.0 < 45).count()
                );
            }
            let selection = any_selection(kind, &mut random);
            assert_eq!(
                numbers(&store, kind, &selection).await,
                scan(
                    &all,
                    &Selection {
                        after: selection.after.max(pruned),
                        ..selection.clone()
                    }
                ),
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
        .iter()
        .filter_map(|facet| Some((*facet, sometimes(4, 4)?.to_string())));
    Selection {
        facets: facets.collect(),
        after: sometimes(2, 600).unwrap_or(0),
        before: sometimes(3, 620),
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
            .iter()
            .copied()
            .zip(receipt.facets.clone())
            .collect();
        *number > selection.after
            && selection.before.is_none_or(|before| *number < before)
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

pub(super) async fn any_text_can_be_a_filter(place: &Place) {
    let store = ReceiptStore::new(place.open().await);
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
        if id == 30 {
            store.index_step(Kind::Tool).await.unwrap();
        }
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

pub(super) async fn the_last_hour_counts_each_receipt_once(place: &Place) {
    const NOW: u64 = 600_000;
    let store = ReceiptStore::new(place.open().await);
    let call = |id, at, verdict: &str, text: &str| {
        let facets = ["", "", "", "", verdict, "files"].map(str::to_owned);
        let mut call = receipt(Kind::Tool, id, at, facets).remove(0);
        call.text = text.to_owned();
        call
    };
    let mut counter = crate::ActivityCounter::default();
    let mut count = async |now| loop {
        let activity = counter.count(&store, UnixSeconds(now)).await.unwrap();
        if !activity.partial {
            let calls = activity.servers.get("files").copied().unwrap_or_default();
            break (calls.allowed, calls.denied, calls.errors);
        }
    };
    let old = (0..200).map(|id| call(id, NOW - 3541, "allow", "{}"));
    let recent = (200..1400).map(|id| call(id, NOW - 3540, "deny", "{}"));
    for batch in Vec::from_iter(old.chain(recent)).chunks(200) {
        store.accept(batch.to_vec()).await.unwrap();
    }
    store.index_step(Kind::Tool).await.unwrap();
    assert_eq!(count(NOW).await, (0, 1200, 0));

    let more = vec![
        call(1400, NOW, "allow", r#"{"metadata":{"is_error":true}}"#),
        call(1401, NOW, "allow", r#"{"action":{"is_error":true}}"#),
        call(1402, NOW - 7200, "allow", "{}"),
    ];
    store.accept(more).await.unwrap();
    assert_eq!(count(NOW).await, (2, 1200, 1));
    assert_eq!(count(NOW + 60).await, (2, 0, 1));
    assert_eq!(count(NOW).await, (2, 1200, 1));
}
