//! Headers, hang-ups, listening, and a client of the older revision.

use super::*;

#[tokio::test]
async fn headers_must_say_what_the_body_does() {
    let edge = Setup::new()
        .switch("--sessionless")
        .quirk("sessionless")
        .start()
        .await;
    let client = edge.client();
    let read = || {
        post(
            &client,
            "tools/call",
            json!({"name": "read_file", "arguments": {"path": "é"}}),
        )
    };
    for (request, status, code) in [
        (client.post(request("tools/list", json!({}))), 400, -32602),
        (
            post(&client, "tools/list", json!({})).header("mcp-method", "tools/call"),
            400,
            -32020,
        ),
        (post(&client, "tasks/get", json!({})), 404, -32601),
        (post(&client, "initialize", json!({})), 404, -32601),
        (read(), 400, -32020),
        (read().header("mcp-param-path", "other"), 400, -32020),
    ] {
        let (got, body) = outcome(request).await;
        let body: Value = body.parse().unwrap();
        assert_eq!(
            (got, &body["error"]["code"], &body["id"]),
            (status, &json!(code), &json!(1)),
            "{body}"
        );
    }
    assert!(edge.children().received("tools/call").is_empty());
    assert_eq!(
        outcome(read().header("mcp-param-path", "=?base64?w6k=?="))
            .await
            .0,
        200
    );
    assert_eq!(outcome(client.http(reqwest::Method::GET)).await.0, 405);
}

#[tokio::test]
async fn a_hang_up_cancels() {
    for (edge, _) in over_both(POLICY).await {
        let (slow, children) = (
            post(
                &edge.client(),
                "tools/call",
                echo(json!({"steps": [{"gate": "never"}]})),
            ),
            edge.children(),
        );
        tokio::select! {
            _ = outcome(slow) => panic!("answered"),
            _ = children.wait_for("tools/call", 1) => {}
        }
        children.wait_for("notifications/cancelled", 1).await;
        let receipt = eventually("its receipt", async || edge.tool_receipts().await.pop()).await;
        assert_eq!(receipt["decision"]["verdict"], "cancelled");
    }
}

#[tokio::test]
async fn a_listen_gets_what_is_granted_and_ends_with_its_grant() {
    for (edge, _) in over_both(POLICY).await {
        let wanted = json!({"toolsListChanged": true, "resourceSubscriptions": ["note://open/a", "note://shut/b"]});
        let listen = post(
            &edge.client(),
            "subscriptions/listen",
            json!({"notifications": wanted}),
        );
        let mut stream = Events::of(listen.send().await.unwrap());
        let granted = stream.next().await.unwrap()["params"]["notifications"].take();
        assert_eq!(
            granted,
            json!({"toolsListChanged": true, "resourceSubscriptions": ["note://open/a"]})
        );
        let updates = ["shut/b", "open/a"]
            .map(|uri| notifying("resources/updated", &format!(r#"{{"uri":"note://{uri}"}}"#)));
        call(&edge.client(), echo(json!({"steps": updates}))).await;
        assert_eq!(
            stream.next().await.unwrap()["params"],
            json!({"uri": "note://open/a", "_meta": {format!("{NS}subscriptionId"): 1}})
        );
        assert_contains(&edge.children().raw(), "note://open/a");

        edge.post(&format!(
            "/admin/sessions/{}/trust",
            hidden_session(&edge).await
        ))
        .await;
        assert_eq!(stream.result().await["resultType"], "complete");
    }
}

#[tokio::test]
async fn an_old_client_works_over_a_child_that_speaks_only_the_new_revision() {
    for shared in [false, true] {
        let setup = Setup::new().quirk("sessionless");
        let edge = if shared {
            setup.switch("--shared-hosted-owner")
        } else {
            setup
        }
        .start()
        .await;
        let (session, greeting) = edge
            .client()
            .initialize(json!({"capabilities": {"elicitation": {}}}))
            .await;
        assert_eq!(greeting["serverInfo"]["version"], "2");
        assert_eq!(
            session.request("ping", json!({})).await["result"],
            json!({})
        );
        session
            .request("resources/subscribe", json!({"uri": "note://open/a"}))
            .await;
        let listen = edge.children().wait_for("subscriptions/listen", 2).await;
        assert_eq!(
            listen["params"]["notifications"]["resourceSubscriptions"],
            json!(["note://open/a"])
        );

        let mut call = session.act(json!([{"input": {"sure": form()}}])).await;
        session
            .answer(&call.next().await.unwrap(), json!({"action": "accept"}))
            .await;
        assert_eq!(
            call.result().await["answers"],
            json!([{"sure": {"action": "accept"}}])
        );
        assert_eq!(verdicts(&edge.tool_receipts().await), ["allow"]);
        edge.open().await;
        assert_eq!(
            edge.children().received("initialize").len(),
            1,
            "what it speaks is remembered"
        );
    }
}
