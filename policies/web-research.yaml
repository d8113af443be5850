# An agent that reads public web pages through a fetch server, such as mcp-server-fetch.
hushspec: "0.1.0"
name: web-research

rules:
  tool_access:
    default: block
    allow: [fetch]
    # A long URL is the easiest way to send data out.
    max_args_size: 4096

  # Any egress block also refuses loopback, private and link-local addresses, in every spelling.
  # The edge sees the URL, not where its name or a redirect leads: that takes a firewall.
  egress:
    default: block
    allow:
      - docs.rs
      - docs.python.org
      - developer.mozilla.org
      # `*` is one label, so this covers en.wikipedia.org. `**` would cross dots.
      - "*.wikipedia.org"

  # With empty lists, no `file:` URL can be read.
  path_allowlist:
    enabled: true

  # No key or token may leave in a URL.
  secret_patterns:
    enabled: true

  velocity:
    window_secs: 60
    max_requests_per_session: 30
    # Counted for each principal, so a new session does not start afresh.
    max_requests_per_agent: 120
