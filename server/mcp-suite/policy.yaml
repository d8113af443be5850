# Grants all that the official suite asks for.
kernel: {allow_elicitation: true, allow_sampling: true}
capabilities:
  default:
    tools: [{server: "*", tool: "*", ttl: 900}]
    resources: [{uri: "*", operations: [read, subscribe], ttl: 900}]
    prompts: [{prompt: "*", ttl: 900}]
