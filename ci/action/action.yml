name: Chio conformance
description: Judges an implementation of `chio mcp serve-http`, or gates its release, with a job summary and reports.

inputs:
  server:
    description: The executable to judge.
    required: true
  old:
    description: The executable that is in use. With it, the action gates the release of `server`.
    default: ""
  accept:
    description: For a gate, a file that approves breaking changes.
    default: ""
  also:
    description: For a gate, further paths to compare, parted by white space.
    default: ""
  baseline:
    description: A file of known failures.
    default: ""
  profiles:
    description: Profiles to run, parted by white space. By default, all but `slow`.
    default: ""
  strict:
    description: Whether an unmet SHOULD or an extra key fails the run, `true` or `false`.
    default: "false"
  patience:
    description: A factor for every deadline.
    default: "2"
  pass-env:
    description: Names of variables that the server needs, parted by white space.
    default: ""
  artifact:
    description: The name under which the reports are uploaded. Empty for no upload.
    default: chio-conformance
  suite:
    description: >-
      The `chio-conformance` to use. By default, one of this action's version: from PATH, else from the release of the
      action's tag, else built from its commit and cached.
    default: ""

outputs:
  exit-code:
    description: 0 if nothing fell short, 1 if something did, 2 for no verdict.
    value: ${{ steps.judge.outputs.exit-code }}
  reports:
    description: The folder with report.json, report.xml, report.html and report.md.
    value: ${{ steps.judge.outputs.reports }}

# Inputs reach a script through `env` alone, so that none is ever read as shell.
runs:
  using: composite
  steps:
    - id: source
      if: inputs.suite == ''
      shell: bash
      run: '"$GITHUB_ACTION_PATH/suite" find >>"$GITHUB_OUTPUT"'
      env:
        ACTION_REPOSITORY: ${{ github.action_repository }}
        ACTION_REF: ${{ github.action_ref }}
    - id: cache
      if: steps.source.outputs.key != ''
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.source.outputs.root }}
        key: ${{ steps.source.outputs.key }}
    - if: steps.source.outputs.key != '' && steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/suite" build'
    # Saved now, as a job that fails saves nothing at its end.
    - if: steps.source.outputs.key != '' && steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.source.outputs.root }}
        key: ${{ steps.source.outputs.key }}
    - id: judge
      shell: bash
      run: '"$GITHUB_ACTION_PATH/judge"'
      env:
        INPUT_SUITE: ${{ inputs.suite || steps.source.outputs.path }}
        INPUT_SERVER: ${{ inputs.server }}
        INPUT_OLD: ${{ inputs.old }}
        INPUT_ACCEPT: ${{ inputs.accept }}
        INPUT_ALSO: ${{ inputs.also }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_PROFILES: ${{ inputs.profiles }}
        INPUT_STRICT: ${{ inputs.strict }}
        INPUT_PATIENCE: ${{ inputs.patience }}
        INPUT_PASS_ENV: ${{ inputs.pass-env }}
    - if: ${{ !cancelled() && inputs.artifact != '' && steps.judge.outputs.reports != '' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.judge.outputs.reports }}
