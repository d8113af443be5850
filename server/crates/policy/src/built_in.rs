//! The lists that a guard uses beside a policy's own, unless that says `built_in: false`.

use crate::patterns::BuiltIn;

/// Places that hold credentials, whatever a file there is called.
pub(crate) const FORBIDDEN_PLACES: &[&str] = &[
    "**/.ssh/**",
    "**/.gnupg/**",
    "**/.aws/**",
    "**/.kube/**",
    "**/.config/gcloud/**",
    // Projects keep build files in folders of these two names.
    "~/.azure/**",
    "~/.docker/**",
    "**/.azure/*oken*",
    "**/.docker/config.json",
    "**/.password-store/**",
    "**/.1password/**",
    "**/.local/share/keyrings/**",
    "**/Library/Keychains/**",
    "**/.git-credentials",
    "**/.gitconfig",
    "**/.config/git/credentials",
    "**/.config/gh/hosts.yml",
    "**/.npmrc",
    "**/.pypirc",
    "**/.cargo/credentials*",
    "**/.gem/credentials",
    "**/.netrc",
    "**/.pgpass",
    "**/.my.cnf",
    "**/.s3cfg",
    "**/.htpasswd",
    "**/.vault-token",
    "**/.terraformrc",
    "**/credentials.tfrc.json",
    "**/*.tfstate",
    "**/*.tfstate.backup",
    "**/*.kdbx",
    "**/.*_history",
    "/etc/passwd",
    "/etc/shadow*",
    "/etc/gshadow*",
    "/etc/sudoers",
    "/etc/sudoers.d/**",
    "/etc/ssh/ssh_host_*_key",
    "/etc/ssl/private/**",
    "/run/secrets/**",
    "/var/run/secrets/**",
];

/// Names that credentials go by, unless the name is also one of `HARMLESS_NAMES`.
pub(crate) const FORBIDDEN_NAMES: &[&str] = &[
    "**/.env",
    "**/.env.*",
    "**/.env-*",
    "**/.env_*",
    "**/.env~",
    "**/*.env",
    "**/.envrc",
    "**/.envrc.*",
    "**/id_rsa*",
    "**/id_dsa*",
    "**/id_ecdsa*",
    "**/id_ed25519*",
];

pub(crate) const HARMLESS_NAMES: &[&str] = &[
    "**/.env*example",
    "**/.env*sample",
    "**/.env*template",
    "**/.env*.dist",
    "**/.env*.schema",
    "**/*example.env",
    "**/*sample.env",
    "**/*template.env",
    "**/id_*.pub",
    // JavaScript expressions, which occur as words of a command.
    "**/*process.env",
    "**/*import.meta.env",
];

const fn rule(name: &'static str, pattern: &'static str) -> BuiltIn {
    BuiltIn {
        name,
        pattern,
        unless: None,
    }
}

const fn rule_unless(name: &'static str, pattern: &'static str, unless: &'static str) -> BuiltIn {
    BuiltIn {
        name,
        pattern,
        unless: Some(unless),
    }
}

/// Skips any number of words within one command.
macro_rules! words {
    () => {
        r"(?:[ \t]+[^\s;&|]+)*?[ \t]+"
    };
}

/// The root, a home or a system folder, or all that is in it.
macro_rules! vital_folder {
    () => {
        concat!(
            r#"["']?(?:/|~[a-z]*|\$HOME|\$\{HOME\}|/(?:home|Users)(?:/[\w.-]+)?"#,
            r#"|/(?:bin|boot|dev|etc|lib|lib64|opt|root|sbin|srv|usr|var))["']?(?:/+\.{0,2})*\*?["']?"#,
            r"(?:[\s;&|)`]|$)"
        )
    };
}

/// The rest of a pipeline, up to a `|` and the command after it.
macro_rules! piped_to {
    () => { r"(?:[^;&|\n]|&[^&\s]|\|[^|;\n])*\|&?\s*(?:(?:sudo|env)\s+(?:-\S+\s+|\w+=\S*\s+)*)?(?:\S*/)?" };
}

pub(crate) const REMOVES_EVERYTHING: BuiltIn = rule(
    "remove the root, a home or a system folder",
    concat!(
        r"(?:^|[^\w-])rm(?:",
        words!(),
        r"(?:-[a-zA-Z]*[rR][a-zA-Z]*|--recursive)",
        words!(),
        vital_folder!(),
        "|",
        words!(),
        vital_folder!(),
        r"(?:[^\s;&|]+[ \t]+)*?(?:-[a-zA-Z]*[rR]|--recursive)",
        ")"
    ),
);

pub(crate) const COMMANDS: &[BuiltIn] = &[
    rule(
        "download and run",
        concat!(
            r"\b(?:curl|wget)\b",
            piped_to!(),
            r"(?:(?:ba|z|da|k|fi)?sh(?:[\s;&|)`]|$)|(?:python[\d.]*|perl|ruby|node|php)(?:[ \t]+-(?:\s|$)|[ \t]*(?:[\n;&|)]|$)))",
            r#"|(?:\b(?:(?:ba|z|da|k)?sh|source|eval)|(?:^|[\s;&])\.)\s+(?:-\w+\s+)*["']?(?:[$<]\(|`)\s*(?:curl|wget)\b"#
        ),
    ),
    rule(
        "decode and run",
        concat!(
            r"\bbase64\s+(?:-[dD]|--decode)",
            piped_to!(),
            r"(?:ba|z|da|k)?sh(?:[\s;&|)]|$)"
        ),
    ),
    rule_unless(
        "reverse shell",
        concat!(
            r"\b(?:nc|ncat|netcat)\b[^;&|\n]*\s(?:-[a-z]*[ec]|--exec|--sh-exec)\s",
            r"|\bsocat\b[^;&|\n]*\s(?i:exec|system):|\b(?:ba|z)?sh\s+-i\b[^;\n]*\|\s*(?:nc|ncat|netcat)\b",
            r"|/dev/(?:tcp|udp)/(?:localhost/|127\.0\.0\.1/)?"
        ),
        // Scripts use `/dev/tcp/localhost/PORT` to wait for a local port.
        r"^/dev/.../.",
    ),
    rule(
        "encode and send",
        concat!(r"\bbase64\b", piped_to!(), r"(?:curl|wget|nc|ncat)\b"),
    ),
    rule(
        "overwrite a disk",
        r"(?:\b(?:mkfs[.\w]*|wipefs|shred)\s(?:[^;&|\n]*\s)?|\bof=|>\s*)/dev/(?:[shv]d[a-z]|xvd|nvme|mmcblk|r?disk|mapper/)",
    ),
    rule("fork bomb", r":\(\)\s*\{\s*:\s*\|\s*:\s*&"),
    rule(
        "delete or open up a whole system folder",
        concat!(
            r"\bch(?:mod|own)",
            words!(),
            r"(?:-[a-z]*R[a-z]*|--recursive)",
            words!(),
            vital_folder!(),
            r"|\bfind[ \t]+",
            vital_folder!(),
            r"\s*(?:-type\s+\w\s+)?-delete\b"
        ),
    ),
];

/// Patterns for the lines that a change adds.
pub(crate) const CHANGES: &[BuiltIn] = &[
    rule(
        "switch off a security check",
        concat!(
            r#"(?i:(?:disable[_-]?(?:security|auth|authentication|ssl|tls)|skip[_-]?(?:tls[_-]?|ssl[_-]?)?verify)["']?\s*[:=(]\s*["']?(?:true|1|yes)\b"#,
            r"|(?:^|[\s;{])disable[_-]?(?:security|auth|authentication|ssl|tls)\(\)\s*(?:;|$)",
            r"|--(?:disable-(?:security|web-security|auth)|insecure-skip-tls-verify|no-check-certificate)(?:\s|$))",
            r#"|\bverify\s*=\s*False\b|rejectUnauthorized["']?\s*:\s*false|NODE_TLS_REJECT_UNAUTHORIZED\W{1,6}0"#,
            r"|danger_accept_invalid_certs\(true"
        ),
    ),
    REMOVES_EVERYTHING,
    rule(
        "make a file writable by all",
        r"\bchmod\s+(?:-\S+\s+)*(?:0?777|a\+rwx)\b",
    ),
    rule_unless(
        "run a string as code",
        r#"(?:^\s*(?://|#\s|\*\s).*|\b(?:fn|def|func|function|sub|void|int|pub)\s+|^|[^\w.:>$`-]|\b(?:window|globalThis|builtins|child_process)\.)(?:eval|exec) ?\(\s*(?:[^\s)\d&]|$)"#,
        // A comment, or the definition of a function of that name.
        r"^\s*(?://|#\s|\*\s)|^(?:fn|def|func|function|sub|void|int|pub)\s",
    ),
    rule(
        "reverse shell",
        r"(?i)\b(?:reverse|bind)[_-]?shell|sh\s+-i\s*>&\s*/dev/(?:tcp|udp)/",
    ),
];

/// Stand-ins that people write where a credential will go.
const PLACEHOLDER: &str = r#"(?i)your[_-]|[_-]here\b|change[_-]?me|placeholder|redacted|x{8}|\*{4}|\.\.\.|[:=]\s*["']?(?:my[_-]?|new[_-]?|the[_-]?)?pass(?:word)?["'\s@]"#;

/// No built-in secret is shorter. Skipping short texts often saves compiling the patterns.
pub(crate) const SHORTEST_SECRET: usize = 13;

/// Servers use JWTs as page cursors too, so one under a key such as `cursor` is not a secret.
pub(crate) const JSON_WEB_TOKEN: &str = "json_web_token";

pub(crate) const PRIVATE_KEY: &str = "private_key";

/// These go by what stands around a value, so the guard also asks whether it is a mere word.
pub(crate) const PASSWORD_ASSIGNMENT: &str = "password_assignment";
pub(crate) const API_KEY_ASSIGNMENT: &str = "api_key_assignment";
pub(crate) const URL_PASSWORD: &str = "url_password";

/// Where a shape has a group named `secret`, only that is masked in a result.
pub(crate) const SECRETS: &[BuiltIn] = &[
    rule("aws_access_key", r"A[KS]IA[0-9A-Z]{16}"),
    rule(
        "aws_secret_key",
        r#"(?i:secret_?access_?key)["']?\s*[:=]\s*["']?(?<secret>[A-Za-z0-9/+]{40})"#,
    ),
    // Code and manuals quote the first line, with no key after it.
    rule_unless(
        PRIVATE_KEY,
        r#"(?<secret>-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----)(?:[\s/!]*```|$|[^"'`]|["'`](?:\W|\\[nr]){1,24}[A-Za-z0-9+/]{40})"#,
        "```$",
    ),
    rule("age_key", r"AGE-SECRET-KEY-1[0-9A-Z]{58}"),
    rule(
        "github_token",
        r"gh[pousr]_[A-Za-z0-9]{36}|github_pat_\w{22}",
    ),
    rule("gitlab_token", r"glpat-[\w-]{20}"),
    rule(
        "slack_token",
        r"xox[abeprs]-[0-9]{8}|xapp-\d-[A-Z0-9]{8}|hooks\.slack\.com/services/T\w+/B\w+/\w{16}",
    ),
    rule(
        "stripe_key",
        r"[sr]k_(?:live|test)_[A-Za-z0-9]{16}|whsec_[A-Za-z0-9]{32}",
    ),
    rule("npm_token", r"npm_[A-Za-z0-9]{36}"),
    rule("pypi_token", r"pypi-AgE[\w-]{50}"),
    rule("sendgrid_key", r"\bSG\.[\w-]{22}\.[\w-]{43}"),
    rule("vault_token", r"\bhvs\.[\w-]{24}"),
    rule(
        "ai_vendor_key",
        r"(?:\b|\\[nrt])(?<secret>sk-(?:(?:ant|proj|svcacct|admin|or)-[\w-]{20}|[A-Za-z0-9]{32})|hf_[A-Za-z0-9]{34})",
    ),
    rule(
        "google_api_key",
        r"(?:^|[^A-Za-z0-9+/]|\\[nrt])(?<secret>AIza[\w-]{35}|GOCSPX-[\w-]{28}|ya29\.[\w-]{40})",
    ),
    rule(
        "azure_account_key",
        r"AccountKey=(?<secret>[A-Za-z0-9/+]{40,}=*)",
    ),
    rule_unless(
        JSON_WEB_TOKEN,
        r#"(?:(?i:cursor|(?:page|next|continuation)_?token)[\\"'\s:=]{1,6}|\b|\\[nrt])(?<secret>eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16})"#,
        r"^(?i:cursor|page|next|continuation)",
    ),
    rule_unless(
        URL_PASSWORD,
        r#"[a-z]://[\w.%-]*:(?<secret>[^\s/:@"'$<{\[]{8,})@[\w.-]+"#,
        r"(?i)@(?:localhost|127\.0\.0\.1|(?:[\w.-]+\.)?example(?:\.\w+)?|[\w-]+)$|:(?:my_?|your_?)?password@|x{8}|\*{4}",
    ),
    // Literals only: `password = ask()`, `password=$SECRET` and `api_key: <yours>` are code.
    rule_unless(
        PASSWORD_ASSIGNMENT,
        r#"(?i:passw(?:or)?d)["']?\s*[:=]\s*["'](?<secret>[^\s"'$<{%\[][^\s"'<{]{7,})["']"#,
        PLACEHOLDER,
    ),
    rule_unless(
        PASSWORD_ASSIGNMENT,
        r#"(?i:passw(?:or)?d)=(?<secret>[\w!@#%^*+/-]{8,})(?:[\s&;"']|$)"#,
        PLACEHOLDER,
    ),
    rule_unless(
        API_KEY_ASSIGNMENT,
        r#"(?i:api[_-]?key|(?:client|secret)[_-]?(?:secret|key))["']?\s*[:=]\s*["'](?<secret>[\w+/=.~-]{16,})["']"#,
        PLACEHOLDER,
    ),
    rule_unless(
        API_KEY_ASSIGNMENT,
        r#"(?i:api[_-]?key|client[_-]?secret)(?:=|["']?\s*[:=]\s*)(?<secret>[A-Za-z0-9]{32})"#,
        PLACEHOLDER,
    ),
    rule_unless(
        API_KEY_ASSIGNMENT,
        r#"(?i:api[_-]?key)=(?<secret>[\w-]{16,})(?:[\s&;"']|$)"#,
        PLACEHOLDER,
    ),
];

/// Kept out of receipts besides `SECRETS`, since hiding too much costs little there.
pub(crate) const CREDENTIALS: &[BuiltIn] = &[
    rule(URL_PASSWORD, r"://[^\s/@]*:[^\s/]+@|https?://[\w-]{20,}@"),
    rule(
        "authorization",
        r"(?i)\bbearer\s+[\w.~+/-]{12}|authorization\W{1,4}(?:basic|bearer|token)\s+\S",
    ),
    rule(
        "parameter",
        r"(?i:(?:[?&;#]|--)(?:[\w-]*(?:token|secret|passw(?:or)?d|api[_-]?key|signature)|key|sig|pwd))=[^\s&=$]|(?:TOKEN|SECRET|PASSWORD|_PASS|_KEY)(?:=|: )[^\s=$]",
    ),
    rule(
        "option",
        r"--(?:[a-z]+-)*(?:token|secret|password|api-key)\s+[^\s-]|\bcurl\s(?:[^\n]*\s)?(?:-u|--user)\s+\S+:\S",
    ),
];
