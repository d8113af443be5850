//! Connecting, and taking a call from its start to its end.

use super::*;

impl World {
    pub(crate) fn anonymous(&self, edge: usize, token: String) -> Connection {
        Connection {
            http: self.rig.http.clone(),
            url: self.rig.mcp_url(edge),
            token,
            session: None,
        }
    }

    /// It opens a session if the client needs one.
    pub(crate) async fn connect(
        &mut self,
        who: Who,
        edge: usize,
    ) -> Result<(Connection, Holder), Ending> {
        let mut connection = self.anonymous(edge, self.rig.token(who.name()));
        if self.rig.setup.client == Client::Sessionless {
            return Ok((connection, Holder::Caller(who, self.unblocks[who as usize])));
        }
        let session = match self.sessions.get(&(who, edge)) {
            Some(session) => session.clone(),
            None => {
                let opened = tokio::time::timeout(PATIENCE, connection.initialize()).await;
                opened.unwrap_or(Err(Ending::Cut))?
            }
        };
        self.sessions.insert((who, edge), session.clone());
        connection.session = Some(session.clone());
        Ok((connection, Holder::Session(who, session)))
    }

    /// Enters a call in the history, and gives its request.
    pub(crate) async fn prepare(
        &mut self,
        who: Who,
        edge: usize,
        tool: &'static str,
        act: Act,
    ) -> Result<(CallId, Connection, Value), Ending> {
        let (connection, holder) = self.connect(who, edge).await?;
        let tag = format!("call-{}-by-{}.", self.calls.len(), who.name());
        // A receipt rounds the largest number, and a replay then judges no rule on that call.
        let number = if tool == "look" { 1 } else { u64::MAX };
        let payload = json!([number, -0.25, "é\u{2028}\"\\\n<b>", {"a": null}]);
        let (owner, amount) = owner_and_amount(who, act);
        let rulings = self.rig.rulings(tool, act);
        let arguments = json!({"tag": tag, "owner": owner, "amount": amount, "mark": mark_of(who), "act": act, "payload": payload, "db_pass": "secret-of-a-database"});
        let request = json!({"id": tag, "method": "tools/call", "params": {"name": self.rig.tool_name(tool), "arguments": arguments}});
        let barred = match rulings.in_force {
            _ if self.blocked.contains(&who) || self.cut_off.contains(&holder) => {
                Some("its caller was cut off")
            }
            Ruling::Deny => Some("the policy denies it"),
            _ if self.is_withheld(tool) => Some("its tool has changed"),
            _ => None,
        };
        self.calls.push(Call {
            tag,
            who,
            edge,
            holder,
            tool,
            arguments,
            rulings,
            edge_starts: self.rig.edges[edge].starts,
            key_generation: self.rig.key_generation,
            conversation: Arc::default(),
            connection: connection.clone(),
            client: None,
            barred,
            is_approved: false,
            was_held: false,
            tries: 1,
            is_abandoned: false,
            is_forgotten: false,
            may_be_charged: self.outage.is_some(),
        });
        Ok((CallId(self.calls.len() - 1), connection, request))
    }

    pub(crate) async fn send(
        &mut self,
        who: Who,
        edge: usize,
        tool: &'static str,
        act: Act,
    ) -> Result<CallId, Ending> {
        let (id, connection, request) = self.prepare(who, edge, tool, act).await?;
        let client = connection.converse(request, self[id].conversation.clone());
        self[id].client = Some(AbortOnDropHandle::new(tokio::spawn(client)));
        Ok(id)
    }

    /// Waits for the call to end. A client whose session is of no more use lets go of it.
    pub(crate) async fn ended(&mut self, id: CallId) -> Result<Ending> {
        let call = &self[id];
        let ending = eventually(async || {
            call.ending()
                .with_context(|| format!("{call} does not end"))
        })
        .await;
        let ending = ending.context(crate::promises::Promise::Served)?;
        let is_useless = matches!(ending, Ending::Refused(403..=410, _))
            || ["revoked", "expired", "blocked", "not authorized"]
                .iter()
                .any(|it| ending.says(it))
                && call.tool != "hidden"
                && call.tool != "metered";
        let place = (call.who, call.edge);
        if is_useless && self.sessions.get(&place) == call.connection.session.as_ref() {
            self.sessions.remove(&place);
        }
        // A retry that the edge could not judge may be sent again, so the call still waits for it.
        let was_asked = *self[id].conversation.was_asked.lock();
        self[id].is_abandoned |= was_asked && matches!(ending, Ending::Refused(500, _));
        Ok(ending)
    }

    pub(crate) async fn call(
        &mut self,
        who: Who,
        edge: usize,
        tool: &'static str,
        act: Act,
    ) -> Result<Ending> {
        match self.send(who, edge, tool, act).await {
            Ok(id) => self.ended(id).await,
            Err(ending) => Ok(ending),
        }
    }

    /// A call of the set-up's kind, once it waits or has ended. `None` if no session opens.
    pub(crate) async fn begin(&mut self, who: Who, edge: usize) -> Result<Option<CallId>> {
        let (tool, act) = match self.rig.setup.waiting {
            Waiting::AtServer => ("upsert_note", Act::Wait),
            Waiting::Held => ("confirmed", Act::Nothing),
            Waiting::Asking => ("upsert_note", Act::Ask),
        };
        let Ok(id) = self.send(who, edge, tool, act).await else {
            return Ok(None);
        };
        let waits = eventually(async || {
            let call = &self[id];
            let waits = match self.rig.setup.waiting {
                Waiting::AtServer => self.seen().contains(&call.tag),
                Waiting::Held => self.approval(id).await?.is_some(),
                Waiting::Asking => *call.conversation.was_asked.lock(),
            };
            ensure!(waits || call.ending().is_some(), "{call} makes no headway");
            Ok(waits)
        });
        self[id].was_held =
            waits.await.context(crate::promises::Promise::Served)? && tool == "confirmed";
        Ok(Some(id))
    }

    pub(crate) async fn approval(&self, id: CallId) -> Result<Option<String>> {
        let held = self.held(id).await?;
        Ok(held.and_then(|it| Some(it["id"].as_str()?.to_owned())))
    }

    /// Sends the same request once more.
    pub(crate) fn resend(&mut self, id: CallId) {
        let name = self.rig.tool_name(self[id].tool);
        let call = &mut self[id];
        let request = json!({"id": call.tag, "method": "tools/call", "params": {"name": name, "arguments": call.arguments}});
        (call.conversation, call.tries) = (Arc::default(), call.tries + 1);
        let client = call
            .connection
            .clone()
            .converse(request, call.conversation.clone());
        call.client = Some(AbortOnDropHandle::new(tokio::spawn(client)));
    }

    pub(crate) async fn held(&self, id: CallId) -> Result<Option<Value>> {
        let list = self.rig.get(self[id].edge, "ext/approvals").await?;
        let mut held = list["approvals"].as_array().into_iter().flatten();
        let held = held.find(|it| it["arguments"]["tag"] == *self[id].tag);
        Ok(held.cloned())
    }

    /// Gives the call whatever it waits for.
    pub(crate) async fn release(&mut self, id: CallId) -> Result<()> {
        let call = &self[id];
        std::fs::write(self.rig.edges[call.edge].mock().join(&call.tag), "")?;
        call.conversation.may_answer.notify_one();
        if let Some(approval) = self.approval(id).await? {
            let path = format!("ext/approvals/{approval}/approve");
            // The call may end by itself meanwhile.
            self[id].is_approved = self.rig.post(call.edge, &path, json!({})).await.is_ok();
        }
        Ok(())
    }

    pub(crate) async fn finish(&mut self, id: Option<CallId>) -> Result<()> {
        if let Some(id) = id.filter(|id| !self[*id].is_abandoned) {
            self.release(id).await?;
            self.ended(id).await?;
        }
        Ok(())
    }

    pub(crate) async fn cancel(&mut self, id: CallId) -> Result<()> {
        let call = &self[id];
        if call.connection.session.is_none() {
            self.leave(id).await;
        } else {
            let note =
                json!({"method": "notifications/cancelled", "params": {"requestId": call.tag}});
            call.connection.post(note).send().await?;
        }
        Ok(())
    }

    /// The client goes away with no word, and the edge gets a moment to see that.
    pub(crate) async fn leave(&mut self, id: CallId) {
        let call = &mut self[id];
        call.is_abandoned = *call.conversation.was_asked.lock() && call.ending().is_none();
        call.hang_up();
        if call.was_held {
            let is_gone = async || {
                Ok(ensure!(
                    self.held(id)
                        .await?
                        .is_none_or(|it| it["clientGone"] == true)
                ))
            };
            let _ = tokio::time::timeout(Duration::from_secs(3), eventually(is_gone)).await;
            self.bar(
                |call| call.was_held && call.ending().is_some(),
                "its client had gone",
            );
        }
    }
}
