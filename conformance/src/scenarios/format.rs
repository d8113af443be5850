//! FORMAT: what existing clients rely on. Most of FORMAT-1 and FORMAT-2 is checked along the way,
//! by the snapshots of the other sections.

use super::prelude::*;
use crate::formats::receipt;
use crate::harness::sample_for;

scenarios! {
    "format",
    /// Let four sessions end: deleted, shut down, drained and idled out. A call of each must get the text of its snapshot.
    /// A ping, a GET and a `DELETE` must get the same text, and still after a restart. Do the same for a draining session.
    mcp_says_why_a_session_is_gone in EVERY_MODE (Once): [FORMAT_2],
    /// Call a tool with awkward numbers, escapes and keys. `parameter_hash` must be the hash of the arguments as canonical JSON.
    /// Add samples, a declined one, a tool's error, a rotation and a denial. Each receipt's id, hash and signature must verify.
    /// They must still do so after a shutdown, a restart and a further call.
    receipts_verify in EVERY_MODE: [FORMAT_5],
    /// In two sessions, call tools whose results are short, long, not ASCII, structured or an error, and sample twice.
    /// Each `content_hash` must be the hash of the result that the client got, and each `outcome_hash` that of the client's sample.
    a_receipt_holds_the_hash_of_what_was_answered in EVERY_MODE: [FORMAT_9],
    /// With an authority database, sample and have a call refused: in two sessions, after a rotation, after a restart, and after SIGKILL.
    /// All receipts of both lists must have one `kernel_key`. Repeat with a seed file, up to the restart.
    all_receipts_carry_one_kernel_key in SESSION_DB: [FORMAT_10],
}

async fn mcp_says_why_a_session_is_gone(cx: &Context) -> Result<()> {
    let check_alike = async |session: &Session, first: &Reply, methods: &[Method]| {
        let mut replies = vec![session.echo(REFUSED).await?, session.ping().await?];
        for method in methods {
            replies.push(session.request(method.clone()).send().await?);
        }
        // Which status each gets is a matter of LIFE.
        for reply in replies
            .iter()
            .filter(|it| matches!(it.status, Some(409 | 410)))
        {
            cx.check(FORMAT_2, reply).text(&first.text);
        }
        anyhow::Ok(())
    };
    let (ended, mut refusals) = (ended_sessions(cx).await?, Vec::new());
    for (ending, session) in &ended {
        let refusal = session.echo(REFUSED).await?;
        cx.check(FORMAT_2, &refusal).snapshot(ending.name());
        check_alike(session, &refusal, &[Method::GET, Method::DELETE]).await?;
        refusals.push(refusal);
    }
    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    let edge = ended[0].1.edge();
    edge.stop().await?;
    let launch = edge.launch().timing(IdleExpiry, NEVER);
    let edge = launch.timing(DrainGrace, NEVER).start().await?;
    for ((_, session), refusal) in ended.iter().zip(&refusals) {
        check_alike(&session.on(&edge), refusal, &[Method::GET, Method::DELETE]).await?;
    }

    cx.step("");
    let draining = edge.open_session().await?;
    draining.set_up(Drain).await?;
    let refusal = draining.echo(REFUSED).await?;
    cx.check(FORMAT_2, &refusal).snapshot("draining");
    check_alike(&draining, &refusal, &[Method::GET]).await
}

pub(super) async fn check_receipts_verify(edge: &Edge) -> Result<()> {
    type Verify = fn(&Value) -> Result<(), receipt::Flaw>;
    for (list, verify, (key, value)) in [
        (
            ToolReceipts,
            receipt::verify_tool as Verify,
            ("tool_server", SERVER_ID),
        ),
        (
            ChildReceipts,
            receipt::verify_child,
            ("operation_kind", "create_message"),
        ),
    ] {
        for request in [edge.admin(list), edge.admin(list).query(key, value)] {
            let page = request.set_up().await?;
            let rows = page.each_row("/receipts");
            ensure!(
                !rows.is_empty(),
                "{} is empty after a call that sampled",
                page.label
            );
            for row in &rows {
                let flaw = verify(&row.json).err().map(|flaw| flaw.to_string());
                let check = edge.cx().check(FORMAT_5, row);
                check.that(
                    "the receipt",
                    flaw.is_none(),
                    "it verifies",
                    &flaw.unwrap_or_default(),
                );
            }
        }
    }
    Ok(())
}

async fn receipts_verify(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    // Numbers, escapes and a key order in which canonical JSON differs from the usual kinds.
    let awkward = json!({
        "f": 1.5, "g": 1.0, "h": 1e21, "i": 1e-7, "k": {"\u{fb33}": 1, "😀": 2}, "s": "é€😀\u{2028}\n",
        "list": [null, true, {"b": 1, "a": []}], "long": "word ".repeat(1000),
    });
    for arguments in [awkward, json!({}), json!({"message": "hi"})] {
        session
            .call("greet", arguments.clone())
            .await?
            .require(200)?;
        let newest = edge.set_up(ToolReceipts).await?.part("/receipts/0");
        let claim = "parameter_hash, which is the hash of the call's arguments";
        let (actual, expected) = (
            newest.at("/action/parameter_hash"),
            receipt::hash(&arguments),
        );
        cx.check(FORMAT_5, &newest).equal(claim, actual, expected);
    }
    session.use_tool("sample").await?;
    session
        .call("sample", json!({"message": crate::harness::DECLINED}))
        .await?;
    session.call("fail", json!({})).await?;
    edge.set_up(Rotate).await?;
    session.use_tool("sample").await?;
    session.set_up(RevokeTrust).await?;
    session.echo(REFUSED).await?.require(200)?;
    check_receipts_verify(&edge).await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a shutdown, a restart and a further call");
    session.set_up(Shutdown).await?;
    let edge = edge.restart().await?;
    edge.open_session().await?.use_tool("sample").await?;
    check_receipts_verify(&edge).await
}

/// Makes a call, and claims the hashes in the receipts that it leaves.
pub(super) async fn check_hashes(session: &Session, tool: &str, arguments: Value) -> Result<()> {
    let (cx, message) = (
        session.cx(),
        arguments["message"].as_str().unwrap_or("hi").to_owned(),
    );
    let call = session.call(tool, arguments).await?.require(200)?;
    let mut claims = vec![(
        ToolReceipts,
        "/content_hash",
        call.at("/result").clone(),
        "the result that the client got",
    )];
    if tool == "sample" {
        let outcome = json!({"outcome": "result", "result": sample_for(&message)});
        claims.push((
            ChildReceipts,
            "/outcome_hash",
            outcome,
            "the client's answer",
        ));
    }
    for (list, pointer, hashed, what) in claims {
        let request = session
            .admin(list)
            .remark(format!("after a call of {tool}"));
        let newest = request.set_up().await?.part("/receipts/0");
        let claim = format!("{}, which is the hash of {what}", &pointer[1..]);
        cx.check(FORMAT_9, &newest)
            .equal(&claim, newest.at(pointer), receipt::hash(&hashed));
    }
    Ok(())
}

async fn a_receipt_holds_the_hash_of_what_was_answered(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    // Only plain words, since an edge may mask what looks like a secret.
    let structured = json!({"b": [1.5, null], "a": "é"});
    for session in open_sessions::<2>(&edge).await? {
        for (tool, arguments) in [
            ("echo", json!({"message": "one"})),
            ("echo", json!({"message": "two é€😀 \"quoted\"\n"})),
            ("echo", json!({"message": "word ".repeat(2000)})),
            (
                "echo",
                json!({"message": "three", "structured": structured}),
            ),
            ("fail", json!({})),
            ("sample", json!({"message": "four"})),
            ("sample", json!({"message": "five é"})),
        ] {
            check_hashes(&session, tool, arguments).await?;
        }
    }
    Ok(())
}

/// Returns the key of the newest receipt.
pub(super) async fn check_one_kernel_key(edge: &Edge) -> Result<String> {
    let (tools, children) = (
        edge.set_up(ToolReceipts).await?,
        edge.set_up(ChildReceipts).await?,
    );
    let keys = [&tools, &children].map(|list| list.column("/receipts", "kernel_key"));
    let mut keys = sorted(keys.concat());
    keys.dedup();
    let (claim, actual) = (
        "the values of kernel_key in both lists",
        json!(keys).to_string(),
    );
    edge.cx()
        .check(FORMAT_10, &tools)
        .that(claim, keys.len() == 1, "one", &actual);
    tools.string("/receipts/0/kernel_key")
}

async fn all_receipts_carry_one_kernel_key(cx: &Context) -> Result<()> {
    let call_and_check = async |edge: &Edge| {
        let session = edge.open_session().await?;
        session.use_tool("sample").await?;
        session.set_up(RevokeTrust).await?;
        session.echo(REFUSED).await?;
        check_one_kernel_key(edge).await
    };
    for (backend, launch) in [
        ("--authority-db", cx.edge()),
        ("a seed file", with_seed(cx.edge_without_authority())?),
    ] {
        let edge = launch.start().await?;
        cx.step(format!("{backend}, two sessions"));
        let first = call_and_check(&edge).await?;
        call_and_check(&edge).await?;
        cx.step(format!("{backend}, after a rotation"));
        edge.set_up(Rotate).await?;
        call_and_check(&edge).await?;
        if cx.is_brief() {
            return Ok(());
        }
        cx.step(format!("{backend}, after a restart"));
        let edge = edge.restart().await?;
        let mut last = call_and_check(&edge).await?;
        if launch.value_of(Store::Authority.flag()).is_some() {
            cx.step(format!("{backend}, after a rotation, SIGKILL and a start"));
            edge.set_up(Rotate).await?;
            last = call_and_check(&edge.crash_and_restart().await?).await?;
        }
        let expected = format!("that of the first receipt, {first}");
        cx.claim(FORMAT_10, "kernel_key", last == first, &expected, &last);
    }
    Ok(())
}
