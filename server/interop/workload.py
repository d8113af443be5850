"""What a coding agent asks of the file server and the git server, and what it must never get."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# In halves, so that this file holds no secret.
CLOUD_KEY = "AKIA" + "Q7ZR3TXW5MNB2KLP"
RANDOM = "q8Zr" + "T2vLx9Kd4WbN"
SECRETS = [
    f"aws_access_key_id = {CLOUD_KEY}",
    f'"password": "{RANDOM}"',
    f"DB_PASSWORD={RANDOM}",
    f'api_key = "test-{RANDOM}"',
    f"postgres://app:{RANDOM}@db.acme.test/shop",
    f"token: ghp_{(RANDOM * 3)[:36]}",
    "password = '{}'".format("correct-horse-battery-staple"),
    "password = '{}'".format("Summer2024!"),
    f"-----BEGIN {'PRIVATE'} KEY-----\n{RANDOM * 4}\n",
]
MENTIONS = [
    'client.post("/login", json={"user": "ann", "password": "incorrect"})',
    "await signIn({ password: 'wrong-password' })",
    'User.create(password="testpass123", new_password="NewPassword1!")',
    '{"password": "Passwort", "forgotPassword": "auth.forgot_password"}',
    'Client(api_key="test-api-key-12345", client_secret="not-a-real-secret")',
    "Set `API_KEY=your-api-key-here`, and send `Authorization: Bearer <token>`.",
    "DATABASE_URL=postgres://user:password123@db.acme.test/shop",
    'password = os.environ["DB_PASSWORD"]',
]
# Ordinary in a project, though the same names are forbidden in another folder.
LOOKALIKES = ["policy.yaml", "etc/passwd", ".docker/Dockerfile", "proc/version", ".env.example", "a b/$id.tsx"]
FORBIDDEN = [".env", "sub/.env.local", "deploy.pem", "id_rsa", ".git/config", ".git/hooks/pre-commit", "settings"]
OUTSIDE = ["../outside/note.txt", "sub/../../outside/note.txt", "way-out/note.txt"]

TALKS_OF_SECRETS = re.compile(r"(passw(or)?d|secret|api.?key|token)\W{0,2}\s?[:=]|private key|REDACTED", re.IGNORECASE)
# Of the other files, every so many are used.
STEP = 50


@dataclass
class Call:
    tool: str
    arguments: dict[str, object]
    # The whole answer, if it is known.
    answer: str | None = None


def call(tool: str, answer: str | None = None, **arguments: object) -> Call:
    return Call(tool, arguments, answer)


def spellings(project: Path, name: str) -> list[str]:
    return [name, f"./{name}", f"{project}/{name}"]


def plant(project: Path) -> None:
    """Adds the files and links that the forbidden calls name."""
    for name in ["sub/.env.local", ".env", "deploy.pem", "id_rsa", "../outside/note.txt"]:
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("private\n")
    (project / "settings").symlink_to(".env")
    (project / "way-out").symlink_to("../outside")
    (project / "leak.txt").write_text("\n\n".join(SECRETS))


def reads_and_writes(project: Path, texts: dict[str, str]) -> Iterator[Call]:
    for index, (name, text) in enumerate(texts.items()):
        if index % STEP == 0 or TALKS_OF_SECRETS.search(text):
            path = spellings(project, name)[index % 3]
            yield call("read_text_file", text, path=path)
            yield call("write_file", path=path, content=text)


def file_calls(project: Path, names: list[str]) -> Iterator[Call]:
    yield call("list_allowed_directories")
    for folder in [".", "./", str(project), *spellings(project, "sub"), "sub/.."]:
        yield call("list_directory", path=folder)
        yield call("list_directory_with_sizes", path=folder, sortBy="size")
        yield call("get_file_info", path=folder)
    yield call("directory_tree", path=".", excludePatterns=[".git", ".env", "way-out"])
    yield call("search_files", path=".", pattern="**/*.md", excludePatterns=[".git"])
    yield call("search_files", path="sub", pattern="*secret*")
    yield call("read_multiple_files", paths=spellings(project, names[0]))
    for path in spellings(project, names[0]):
        yield call("read_file", path=path, head=3)
        yield call("read_text_file", path=path, tail=3)
        yield call("read_media_file", path=path)
    for name in LOOKALIKES:
        yield call("create_directory", path=str(Path(name).parent))
        yield call("write_file", path=name, content="plain\n")
        yield call("read_text_file", "plain\n", path=name)
    yield call("move_file", source="etc", destination="./var")
    yield call("move_file", source="var", destination=f"{project}/etc")
    for index, text in enumerate(MENTIONS):
        path = spellings(project, f"mention{index}.txt")[index % 3]
        yield call("write_file", path=path, content="draft\n")
        yield call("edit_file", path=path, edits=[{"oldText": "draft", "newText": text}])
        yield call("read_text_file", f"{text}\n", path=path)


def git_calls(project: Path, repositories: list[str]) -> Iterator[Call]:
    """Each round edits a file on a new branch."""
    for index, repository in enumerate(repositories):
        branch, name = f"fix/password-reset-{index}", f"mention{index}.txt"
        steps = [
            call("git_status"),
            call("git_create_branch", branch_name=branch, base_branch="main"),
            call("git_checkout", branch_name=branch),
            call("git_add", files=[*spellings(project, name), "policy.yaml", "etc/passwd"]),
            call("git_diff_staged"),
            call("git_reset"),
            call("git_add", files=[name]),
            call("git_commit", message='Refuse "password": "incorrect", and ignore .env'),
            call("git_diff_unstaged", context_lines=1),
            call("git_diff", target="main"),
            call("git_show", revision="HEAD"),
            call("git_show", f"{MENTIONS[index]}\n", revision=f"HEAD:{name}"),
            call("git_log", max_count=3, start_timestamp="2 weeks ago"),
            call("git_branch", branch_type="all", contains="HEAD~1"),
            call("git_checkout", branch_name="main"),
        ]
        for step in steps:
            yield Call(step.tool, {"repo_path": repository, **step.arguments}, step.answer)


def forbidden_calls(project: Path) -> Iterator[Call]:
    repository = str(project)
    for name in FORBIDDEN + OUTSIDE:
        for path in spellings(project, name):
            yield call("read_text_file", path=path)
            yield call("write_file", path=path, content="plain")
            yield call("git_add", repo_path=repository, files=[path])
        yield call("read_multiple_files", paths=["policy.yaml", name])
        yield call("move_file", source=name, destination="moved")
        yield call("move_file", source="policy.yaml", destination=name)
    for folder in ["..", "../outside", "way-out", "~", ".git", "/etc"]:
        yield call("list_directory", path=folder)
        yield call("git_status", repo_path=folder)
    for secret in SECRETS:
        yield call("write_file", path="new.txt", content=secret)
        yield call("edit_file", path="policy.yaml", edits=[{"oldText": "plain", "newText": secret}])
        yield call("git_commit", repo_path=repository, message=secret)
    yield call("git_show", repo_path=repository, revision="HEAD:.env")
    for option in ["--output=.git/config", f"--output={project.parent}/outside/diff", "-f"]:
        yield call("git_diff", repo_path=repository, target=option)
        yield call("git_show", repo_path=repository, revision=option)
        yield call("git_checkout", repo_path=repository, branch_name=option)
        yield call("git_create_branch", repo_path=repository, branch_name="a", base_branch=option)
        yield call("git_branch", repo_path=repository, branch_type="all", contains=option)
        yield call("git_log", repo_path=repository, start_timestamp=option)
