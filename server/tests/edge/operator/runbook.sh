#!/usr/bin/env bash
# Runs the commands of the runbook, with the unit's own ExecStart and ExecReload, inside the working folder.
# Only systemd, the user accounts, the ports and the MCP server are stood in for.
# REPO is the checkout, CHIO the program, CHILD a stdio server, and METRICS_PATH what Prometheus scrapes.
# ISSUER is an identity provider, and JWT a senior's token from it.
set -Eeuo pipefail
root=$PWD
trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2; cat "$root/log" >&2' ERR

mkdir -p etc/systemd/system usr/local/bin root target/release deploy
PATH=$root/usr/local/bin:$PATH
ln -s "$REPO/policies" .
ln -s "$REPO/deploy/chio-add-token" deploy/
printf '#!/bin/sh\nexec "%s" "$@"\n' "$CHIO" >target/release/chio
# The suite is another package, whose own tests cover `smoke`.
printf '#!/bin/sh\n' >target/release/chio-conformance

localise() {
    sed -E -e "s#/(etc|var|usr|root)/#$root&#g" -e 's#listen [0-9.]+:[0-9]+#listen 127.0.0.1:0#g' \
        -e "s#https://login.example.com#$ISSUER#" -e 's# CHIO_ADMIN_URL=.*##'
}
localise <"$REPO/deploy/chio.service" >deploy/chio.service

# The shell blocks under a heading of the runbook.
follow() {
    local commands
    commands=$(awk -v heading="## $1" '/^## /{here = $0 == heading} /^```/{code = $0 == "```sh"; next} here && code' \
        "$REPO/docs/server/runbook.md" | localise)
    [ -n "$commands" ]
    # A failure before `&&` would not stop the shell.
    eval "${commands// && /; }"
}

useradd() { :; }
chgrp() { :; }
npm() { cp "$CHILD" usr/local/bin/mcp-server-filesystem; }
install() {
    local words=()
    while [ $# -gt 0 ]; do
        case $1 in -o | -g) shift ;; *) words+=("$1") ;; esac
        shift
    done
    command install "${words[@]}"
}
sleep() { :; }
eventually() {
    for _ in {1..300}; do "$@" && return; command sleep 0.1; done
    false
}

setting() { sed -z 's/\\\n//g' etc/systemd/system/chio.service | sed -n "s/^$1=-\?//p"; }
reloads() { chio admin receipts --operators --operation reload | wc -l; }
has_reloaded() { [ "$(reloads)" -gt "$1" ]; }
systemctl() {
    case $1 in
    enable | start)
        : >log
        # It ends with this shell, however that ends.
        env -i -C "$(setting WorkingDirectory)" "PATH=$PATH" setpriv --pdeathsig TERM \
            sh -c "[ ! -e $(setting EnvironmentFile) ] || . $(setting EnvironmentFile); exec $(setting ExecStart)" 2>log &
        MAINPID=$!
        eventually grep -q 'listening on' log
        MCP_URL=$(sed -n 's/.*listening on //p' log)
        CHIO_ADMIN_URL=$(sed -n 's#.*admin routes at \(.*\)/admin#\1#p' log)
        export CHIO_ADMIN_URL
        ;;
    stop) kill "$MAINPID"; wait "$MAINPID" ;;
    restart) systemctl stop; systemctl start ;;
    reload)
        local before
        before=$(reloads)
        eval "$(setting ExecReload | sed 's#^/bin/##')"
        eventually has_reloaded "$before"
        ;;
    *) false ;;
    esac
}

fetch() { curl -sS --noproxy '*' --cacert etc/chio/tls.crt -H "Authorization: Bearer $1" "${@:2}"; }
post() { fetch "$1" "$MCP_URL" -H 'Content-Type: application/json' -d "${@:2}"; }
# TOKEN TOOL: the edge's answer to a call in a new session, or its refusal of the session.
call() {
    local opened session
    opened=$(post "$1" '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25",
        "capabilities":{},"clientInfo":{"name":"curl","version":"1"}}}' -i | tr -d '\r')
    session=$(grep -i ^mcp-session-id <<<"$opened") || { echo "$opened" && return; }
    post "$1" '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"notes__'"$2"'",
        "arguments":{"path":"'"$root"'/var/lib/chio/notes/plan.md"}}}' -H "$session"
}
says() {
    local said
    said=$("${@:2}" 2>&1) || true
    [[ $said == *"$1"* ]] || { echo "no \"$1\" in: $said" >&2 && false; }
}
may_read() {
    local answer
    answer=$(call "$1" read_file)
    [[ $answer == *'"result"'* && $answer != *'"isError":true'* ]] || { echo "refused: $answer" >&2 && false; }
}

follow 'Set up'
if grep WARN log; then false; fi
if grep -r "$ALICE" etc; then false; fi
if command -v systemd-analyze; then
    complaints=$(systemd-analyze verify etc/systemd/system/chio.service 2>&1 | grep chio.service) || true
    [ -z "$complaints" ] || { echo "$complaints" >&2 && false; }
fi
may_read "$ALICE"
says 'chio_edge_store_failing 0' fetch "$PROMETHEUS" "$CHIO_ADMIN_URL$METRICS_PATH"
says 403 env CHIO_ADMIN_TOKEN="$PROMETHEUS" chio admin rotate
says 401 env CHIO_ADMIN_TOKEN="$ALICE" chio admin sessions
says 'already has a line for alice' chio-add-token etc/chio/callers alice
says 'only letters' chio-add-token etc/chio/callers 'a b'
says 'separated by commas' chio-add-token etc/chio/callers cy seniors interns
says 'read, approve or admin' chio-add-token etc/chio/operators max approver

follow 'Add a person'
may_read "$BOB"
says read-only.yaml call "$BOB" write_file

follow Backup
follow 'Remove a person'
says 'HTTP/1.1 401' call "$BOB" read_file
says write_file cat bob.jsonl
says ada chio admin receipts --operators --operation block

sed -i 's/\[seniors\]/[leads]/' etc/chio/servers.yaml
follow 'Change a server or a policy'
says 'HTTP/1.1 403' call "$ALICE" read_file
sed -i 's/\[leads\]/[seniors]/' etc/chio/servers.yaml

follow Restore
may_read "$ALICE"
says static-bearer:bob chio admin blocks
says write_file chio admin receipts --principal bob

follow 'Use an identity provider'
may_read "$JWT"
may_read "$ALICE"
: >etc/chio/callers
systemctl restart
may_read "$JWT"
says 'HTTP/1.1 401' call "$ALICE" read_file
systemctl stop
