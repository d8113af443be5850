# Rules on arguments, for an agent that answers customers. Put your servers' own names in place of these, then try a call:
#   chio policy check policies/support-desk.yaml --tool refund --arguments '{"amount": 250}' --group support
guards:
  tool_access:
    allow: [refund, send_email, "issue_*", "get_*"]

  # A call must meet every rule that names its tool. `else: confirm` needs --approval-timeout.
  arguments:
    - tools: [refund]
      require: args.amount > 0 && args.amount <= 10000
      reason: A refund is above 0, and at most 10,000.

    - tools: [refund]
      require: args.amount <= 100 || "finance" in caller.groups
      else: confirm
      reason: A refund of over 100 needs an approval.

    - tools: ["issue_*"]
      require: args.owner == "acme" && args.repo == "support"
      reason: Only the repository acme/support is open to this agent.

    # `.?cc.orValue([])` reads a key that a call may leave out.
    - tools: [send_email]
      require: >-
        (args.to + args.?cc.orValue([]) + args.?bcc.orValue([]))
          .all(address, address.matches(r'^[\w.+-]+@acme\.example$'))
      else: confirm
      reason: Mail to anyone outside acme.example needs an approval.
