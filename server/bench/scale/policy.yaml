# A policy of usual size. The benchmark puts a folder of its own in place of /workspace.
hushspec: "0.1.0"
rules:
  tool_access: {default: block, allow: [echo, read_file, write_file, edit_file, git_status, git_diff, git_commit]}
  path_allowlist: {enabled: true, read: ["/workspace/**"], write: ["/workspace/**"]}
  forbidden_paths:
    patterns: ["**/.git/**", "**/*.pem", "**/*.key", "**/*.p12", "**/*.pfx", "**/.env"]
    exceptions: ["**/.env/bin/**", "**/.env/lib*/**", "**/.env/pyvenv.cfg"]
  secret_patterns: {skip_paths: ["**/fixtures/**"]}
  patch_integrity: {max_additions: 1000, max_deletions: 1000}
  shell_commands:
    forbidden_patterns:
      - '\brm\s+(-\S+\s+)+(/|~|\$HOME)/?\*?(\s|;|$)'
      - 'git\s+push\s.*(--force|-f)(\s|$)'
      - '(curl|wget)\s.*\|\s*(sudo\s+)?(ba|z)?sh\b'
