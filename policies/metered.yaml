# The native format, for what HushSpec cannot say: call limits, lifetimes, resources, prompts and
# sampling. It suits any server, once the limited tools bear your server's names.
kernel:
  # No grant may last longer. A session ends when its last capability does.
  max_capability_ttl: 28800
  # The server may ask the user questions, but may not use the client's model.
  allow_elicitation: true
  allow_sampling: false
  # Refuse to start without stores that keep receipts and revocations (see --state-dir).
  allow_ephemeral_receipt_log: false
  allow_ephemeral_revocation_store: false

capabilities:
  default:
    # Grants with one ttl form one capability, which can be revoked on its own. A call uses the
    # shortest-lived capability that covers it, and never falls back to another.
    tools:
      # Twenty writes and five moves in a session's first hour, and none after it.
      - {server: "*", tool: write_file, ttl: 3600, max_invocations: 20}
      - {server: "*", tool: move_file, ttl: 3600, max_invocations: 5}
      # All other tools share one count.
      - {server: "*", tool: "*", ttl: 28800, max_invocations: 2000}
    resources:
      - {uri: "*", operations: [read, subscribe], ttl: 28800}
    prompts:
      - {prompt: "*", ttl: 28800}

# Patterns of your own add to a guard's built-in list.
guards:
  forbidden_path:
    patterns: ["**/*.pem"]
  shell_command:
    enabled: true
  internal_network:
    enabled: true
  secret_patterns:
    enabled: true
