# An agent that reads and edits one project, through a file, git or shell server.
# Put your project's folder in place of /workspace, then see what the policy makes of your server:
#   chio policy check policies/coding-agent.yaml -- YOUR-SERVER ARGUMENTS...
hushspec: "0.1.0"
name: coding-agent

rules:
  # Tools that are not listed are hidden, also those that a later version of the server adds.
  tool_access:
    default: block
    allow:
      # @modelcontextprotocol/server-filesystem
      - read_file
      - read_text_file
      - read_media_file
      - read_multiple_files
      - list_directory
      - list_directory_with_sizes
      - list_allowed_directories
      - directory_tree
      - search_files
      - get_file_info
      - write_file
      - edit_file
      - create_directory
      - move_file
      # mcp-server-git
      - git_status
      - git_diff
      - git_diff_staged
      - git_diff_unstaged
      - git_log
      - git_show
      - git_add
      - git_commit
      - git_reset
      - git_branch
      - git_create_branch
      - git_checkout
      # A shell can reach whatever its user can. Allow one only inside a sandbox.
      # - run_command

  # HushSpec needs `enabled` on this block.
  path_allowlist:
    enabled: true
    read: ["/workspace/**"]
    write: ["/workspace/**"]

  # These add to the built-in list of credentials, such as .env files, SSH keys and cloud logins.
  forbidden_paths:
    patterns: [
      # A hook or a setting written here runs at the next git command.
      "**/.git/**",
      "**/*.pem", "**/*.key", "**/*.p12", "**/*.pfx",
      # A folder of this name too, unless it is a Python environment.
      "**/.env",
    ]
    exceptions: ["**/.env/bin/**", "**/.env/lib*/**", "**/.env/pyvenv.cfg"]

  # Refuses the built-in shapes of keys and tokens, and masks them in results.
  secret_patterns:
    skip_paths: ["**/fixtures/**"]

  # Counts the lines of a diff, or of one call's edits.
  patch_integrity:
    max_additions: 1000
    max_deletions: 1000

  # These catch slips, not an agent that means harm.
  shell_commands:
    forbidden_patterns:
      - '\brm\s+(-\S+\s+)+(/|~|\$HOME)/?\*?(\s|;|$)'
      - 'git\s+push\s.*(--force|-f)(\s|$)'
      - '(curl|wget)\s.*\|\s*(sudo\s+)?(ba|z)?sh\b'
