// The console in Chromium, against a real edge. Run by `ci/console`.
import assert from "node:assert/strict";
import { after, afterEach, before, beforeEach, test } from "node:test";
import axe from "axe-core";
import { chromium } from "playwright-core";
import { Edge, kill, tokenOf } from "./edge.mjs";

const VIEWS = ["Overview", "Approvals", "Servers", "Sessions", "Receipts", "Blocks", "Admin log"];
const MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>';

/** @type {import("playwright-core").Browser} */
let browser;
/** @type {import("playwright-core").Page} */
let page;
/** @type {Edge} */
let edge;
/** Uncaught errors, breaches of the content security policy, and requests that stray or show a token. @type {string[]} */
let faults;

before(async () => {
  browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
});
after(() => browser.close());

beforeEach(async () => {
  edge = new Edge();
  await edge.start();
  faults = [];
  page = await browser.newPage();
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on(
    "console",
    (message) => /Content.Security.Policy|Trusted/i.test(message.text()) && faults.push(message.text()),
  );
  page.on("request", (request) => {
    const url = request.url();
    if (!url.startsWith(`http://${edge.address}/admin/`) || url.includes(tokenOf(""))) faults.push(url);
  });
});
afterEach(async () => {
  await page.close();
  await edge.remove();
  assert.deepEqual(faults, []);
});

/** @param {string} token */
async function enter(token) {
  await page.getByLabel("Operator’s token").fill(token);
  await page.keyboard.press("Enter");
}

/** @param {string} operator */
async function open(operator, view = "") {
  await page.goto("about:blank");
  await page.goto(`http://${edge.address}/admin/ext/console#/${view}`);
  await enter(tokenOf(operator));
  await page.getByRole("navigation").waitFor();
}

/** The view changes a moment after the click, and the earlier one may show the same notice. */
const visit = async (/** @type {string} */ name) => {
  const link = page.getByRole("navigation").getByRole("link", { name });
  await link.click();
  await link.and(page.locator("[aria-current=page]")).waitFor();
};
const visible = (/** @type {string | RegExp} */ text) => page.getByText(text).filter({ visible: true });
const see = (/** @type {string | RegExp} */ text) => visible(text).first().waitFor();
const button = (/** @type {string} */ name) => page.locator("#view").getByRole("button", { name, exact: true });
const confirm = (/** @type {string} */ name) =>
  page.getByRole("dialog").getByRole("button", { name, exact: true }).click();
const rows = () => page.locator(".table > ul > li");
const untilRows = (/** @type {number} */ count) =>
  page.locator(`.table > ul > li:nth-child(${count}):last-child`).waitFor();

/** Presses Tab until the focus is on a control with this text. @param {string} text */
async function tabTo(text) {
  for (let presses = 0; presses < 30; presses++) {
    await page.keyboard.press("Tab");
    if (
      await page.evaluate(
        (text) => document.activeElement?.matches("a, button") && document.activeElement.textContent?.startsWith(text),
        text,
      )
    )
      return;
  }
  assert.fail(`Tab does not reach ${text}`);
}

test("the token is asked for, and is in no storage and gone at a reload", async () => {
  await page.goto(`http://${edge.address}/admin/ext/console/`);
  await enter(tokenOf("alice"));
  await see("That is no operator’s token");
  await enter(` Bearer ${tokenOf("ada")} `);
  await see(/Running since/);

  assert.deepEqual(await page.context().storageState({ indexedDB: true }), { cookies: [], origins: [] });
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  assert.equal(await page.locator("#token").inputValue(), "");
  await page.reload();
  await see("Operator’s token");
  assert.equal(await page.getByRole("navigation").count(), 0);
});

test("the page's policy lets no text become markup and nothing leave", async () => {
  await open("ada");
  await assert.rejects(
    page.evaluate((markup) => (document.body.innerHTML = markup), MARKUP),
    /TrustedHTML/,
  );
  const elsewhere = `http://${edge.address.replace("127.0.0.1", "localhost")}/admin/ext/console`;
  await assert.rejects(
    page.evaluate((url) => fetch(url, { mode: "no-cors" }), elsewhere),
    /Failed to fetch/,
  );
  faults = [];
});

test("the overview counts calls and denials from before a restart, and names what is wrong", async () => {
  const alice = await edge.connect("alice");
  for (const path of ["/srv/a", "/srv/b", "/srv/.env"]) await alice.call("read_file", { path });
  await edge.kill();
  await edge.start();
  await open("rita");
  await page.getByRole("img", { name: "2 calls allowed and 1 denied" }).waitFor();
  await page.getByRole("link", { name: "Active sessions 1" }).waitFor();

  edge.write("policy.yaml", "guards: [");
  edge.reload();
  await see("The edge needs attention");
  await see("1 problem");

  await page.getByRole("link", { name: "Denied 1" }).click();
  await see("path: /srv/.env");
  assert.equal(await rows().count(), 1);
});

test("a held call shows up live, and is approved by keyboard alone", async () => {
  await open("paul");
  await tabTo("Approvals");
  await page.keyboard.press("Enter");
  await see("No call is waiting");

  const answer = (await edge.connect("alice")).call("deploy", '{"build": 9007199254740993}');
  await see("9007199254740993");
  await tabTo("Approve");
  await page.keyboard.press("Enter");
  await see("Let this call run?");
  await page.keyboard.press("Enter");
  await page.getByRole("dialog").waitFor({ state: "detached" });
  assert.equal((await edge.admin("ext/approvals")).approvals.length, 1, "a second Enter must cancel");

  await page.keyboard.press("Enter");
  await tabTo("Approve");
  await page.keyboard.press("Enter");
  assert.match(await answer, /"done"/);
  await see("No call is waiting");
  await visit("Admin log");
  await rows().filter({ hasText: "paul" }).filter({ hasText: "approve" }).waitFor();
});

test("a denial carries its reason, and a dialog ends with its call", async () => {
  const alice = await edge.connect("alice");
  await open("paul", "approvals");
  const denied = alice.call("deploy", { to: "production" });
  await button("Deny").click();
  await page.getByRole("dialog").getByText("production").waitFor();
  await page.getByLabel("Reason").fill("not on a Friday");
  await confirm("Deny");
  assert.match(await denied, /not on a Friday/);
  await see("No call is waiting");

  const gone = alice.call("deploy", { to: "staging" });
  await button("Approve").click();
  const [{ id }] = (await edge.admin("ext/approvals")).approvals;
  await edge.admin(`ext/approvals/${id}/deny`, {});
  await see("no longer waits");
  assert.equal(await page.getByRole("dialog").count(), 0);
  assert.doesNotMatch(await gone, /"done"/);
});

test("a stranger's text stays text, shows what hides in it, and pushes nothing out of sight", async () => {
  await page.setViewportSize({ width: 360, height: 900 });
  const alice = await edge.connect("alice");
  const given = { a_body: "x".repeat(100_000), [MARKUP]: MARKUP, file: "report\u202Efdp.exe\u200B\u{E0041}" };
  const answer = alice.call("deploy", given);
  await open("paul", "approvals");

  await see("text, 100,000 characters");
  const shown = await page.locator("#view dd pre").allTextContents();
  assert.deepEqual(shown.sort(), [MARKUP, String.raw`report\u{202E}fdp.exe\u{200B}\u{E0041}`, given.a_body]);
  assert.equal(await page.locator("#view img, #view script").count(), 0);
  assert.ok(
    await page.evaluate(
      () => document.documentElement.scrollWidth <= 360 && document.documentElement.scrollHeight < 1200,
    ),
  );

  await button("Deny").click();
  await confirm("Deny");
  await answer;
  await alice.call(`read\u202E${MARKUP}`, { note: MARKUP });
  await visit("Receipts");
  await rows().first().click();
  await see(String.raw`read\u{202E}${MARKUP}`);
  assert.equal(await page.locator("#view img, #view script").count(), 0);
});

test("receipts are searched and paged, and each view of them can be linked", async () => {
  const alice = await edge.connect("alice");
  await alice.call("write_file", { path: "/srv/a&b #1.txt" });
  for (let index = 0; index < 52; index++) await alice.call("read_file", { path: `/srv/${index}` });
  await alice.request("resources/read", '{"uri": "note://plans"}');
  await open("rita", "receipts");
  await untilRows(50);
  await page.getByRole("link", { name: "Older" }).click();
  await untilRows(3);

  await page.getByLabel("Caller, session, tool or arguments").fill("a&b #1");
  await page.keyboard.press("Enter");
  await untilRows(1);
  await open("paul", new URL(page.url()).hash.slice(2));
  await untilRows(1);
  await rows().click();
  await page.getByRole("link", { name: "Number 1" }).click();
  await open("paul", new URL(page.url()).hash.slice(2));
  await page.locator("details[open] pre").getByText("/srv/a&b #1.txt", { exact: true }).waitFor();

  await page.getByLabel("Kind").selectOption("reads");
  await see("note://plans");
});

test("an admin revokes, blocks and unblocks, each after a question, and each is on record", async () => {
  const bob = await edge.connect("bob");
  await open("ada", "sessions");
  await rows().getByText("bob").click();
  await button("Revoke").click();
  await confirm("Cancel");
  assert.match(await bob.call("read_file", {}), /"done"/);
  await button("Revoke").click();
  await confirm("Revoke");
  await see(/\d of \d revoked/);
  await rows().getByText("revoked", { exact: true }).waitFor();
  assert.equal(await button("Revoke").count(), 0);
  assert.match(await bob.call("read_file", {}), /revoked/);

  await button("Block").click();
  await confirm("Block");
  await see("Blocked static-bearer:bob. That hit 1 active session");
  await rows().getByText("blocked", { exact: true }).waitFor();
  assert.equal(await button("Block").count(), 0);
  assert.match((await edge.connect("bob")).opening, /^403/);
  await visit("Blocks");
  await button("Unblock").click();
  await confirm("Unblock");
  await see("Nobody is blocked");
  assert.match((await edge.connect("bob")).opening, /^200/);

  await visit("Admin log");
  await rows().filter({ hasText: "unblock" }).waitFor();
  assert.deepEqual(await rows().filter({ hasText: "ada" }).locator(".badge").allTextContents(), [
    "done",
    "done",
    "done",
  ]);
});

test("the edge is drained and undrained from the overview", async () => {
  await open("ada");
  await button("Drain the edge").click();
  await confirm("Drain the edge");
  await button("Undrain the edge").waitFor();
  assert.match((await edge.connect("bob")).opening, /^503/);
  await button("Undrain the edge").click();
  await confirm("Undrain the edge");
  await see(/Running since/);
});

test("only what the role allows is offered, also after a reload, and a withdrawn token signs out", async () => {
  (await edge.connect("alice")).call("deploy", { to: "staging" }).catch(() => {});
  await open("rita", "sessions");
  await rows().click();
  await see("Its receipts");
  assert.equal(await page.locator("#view button").count(), 0);
  await visit("Approvals");
  await see("staging");
  assert.equal(await page.locator("#view button").count(), 0);

  edge.setOperators({ rita: "approve" });
  edge.reload();
  await button("Approve").waitFor();

  edge.setOperators({ ada: "admin" });
  edge.reload();
  await see("The edge no longer takes that token");
  assert.doesNotMatch(await page.content(), /staging/);
});

test("it says when the edge is out of reach, and recovers by itself", async () => {
  await open("rita", "sessions");
  await see("No session is open");
  await visit("Overview");
  await see(/Running since/);
  await edge.kill();
  await see("The edge is out of reach");
  assert.equal(await visible(/Healthy|ready/).count(), 0);
  await visit("Sessions");
  assert.equal(await visible("Loading").count(), 0);

  await edge.start();
  await edge.connect("bob");
  await rows().getByText("bob").waitFor();
  assert.equal(await page.getByText("out of reach").count(), 0);
});

test("every view fits a narrow screen and passes axe, in light and in dark", async () => {
  const alice = await edge.connect("alice");
  await alice.call("read_file", { path: "/srv/.env" });
  alice.call("deploy", { to: "staging" }).catch(() => {});
  await edge.admin("ext/blocks", {
    principal: "oidc:https://login.example.com/realms/team#sub:0b8e4c1a-52f7-4d36-9a0e-7c13d5f2e6b9",
  });
  await open("ada");
  await page.evaluate(axe.source);

  for (const view of VIEWS) {
    await visit(view);
    await page.getByRole("heading", { name: view, level: 1 }).waitFor();
    await page.locator("#view li").first().waitFor();
    await page.evaluate(() => document.querySelectorAll("details").forEach((details) => (details.open = true)));
    for (const [colorScheme, width] of /** @type {const} */ ([
      ["light", 1280],
      ["dark", 320],
    ])) {
      await page.emulateMedia({ colorScheme });
      await page.setViewportSize({ width, height: 800 });
      /** @type {import("axe-core").AxeResults} */
      const { violations } = await page.evaluate("axe.run({ preload: false })");
      const found = violations.map(({ id, nodes }) => `${view}, ${colorScheme}: ${id} at ${nodes[0].html}`);
      assert.deepEqual(found, []);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, view);
    }
  }
});

test("a changed tool shows as a diff in plain text, and only an admin accepts it", async () => {
  await edge.restartWithPinnedServer();
  const alice = await edge.connect("alice");
  await alice.request("tools/list", "{}");
  edge.write("description", `${MARKUP}\u202e`);
  assert.doesNotMatch(await alice.request("tools/list", "{}"), /read_file/);

  await open("paul", "servers");
  await page.getByText("changed, withheld").waitFor();
  assert.match(await page.locator(".diff .good").innerText(), /<script>.*\\u\{202E\}/);
  assert.equal(await page.getByRole("button", { name: "Accept" }).count(), 0);

  await open("ada", "servers");
  await page.getByRole("button", { name: "Accept" }).click();
  await page.getByRole("dialog").getByRole("button", { name: "Accept" }).click();
  await page.getByText("4 accepted definitions, 0 changes").waitFor();
  assert.match(await alice.request("tools/list", "{}"), /read_file/);
});

test("white space hides nothing, and Approve comes after all of the text", async () => {
  const command = `echo hi${"\n".repeat(31)}rm -rf /srv${" ".repeat(300)}&& ${"true\n".repeat(200)}reboot`;
  (await edge.connect("alice")).call("deploy", { command }).catch(() => {});
  await open("paul", "approvals");
  await see("echo hi[31 line breaks] rm -rf /srv[300 spaces]&&");

  await button("Approve").click();
  const dialog = page.getByRole("dialog");
  assert.ok(await dialog.locator("pre").evaluate((box) => box.scrollHeight === box.clientHeight));
  const [text, approve] = [
    await dialog.locator("pre").boundingBox(),
    await dialog.getByRole("button", { name: "Approve" }).boundingBox(),
  ];
  assert.ok(text && approve && approve.y > text.y + text.height);
});

test("an approver is told that the client has gone, also in an open dialog", async () => {
  const alice = await edge.connect("alice");
  alice.call("deploy", { to: "staging" }).catch(() => {});
  await open("paul", "approvals");
  await button("Approve").click();
  assert.equal(await visible("stopped waiting").count(), 0);
  alice.hangUp();
  await page.getByRole("dialog").getByText("stopped waiting").waitFor();
  await page.getByRole("dialog").getByText("require_confirmation").waitFor();
  await confirm("Approve");
  await see("It runs when its client retries");
  await see("Approved by paul");
  assert.deepEqual(await page.locator("#view button").allTextContents(), ["Deny"]);
  assert.match(await (await edge.connect("alice")).call("deploy", { to: "staging" }), /"done"/);
});

test("an operator's entry names the call and the reason, and each links to the other", async () => {
  const answer = (await edge.connect("alice")).call("deploy", { to: "production" });
  await open("paul", "approvals");
  await button("Deny").click();
  await page.getByLabel("Reason").fill("not today");
  await confirm("Deny");
  await answer;
  await visit("Admin log");
  await page.getByText("deploy on files, called by alice: “not today”").click();
  await page.getByRole("link", { name: "Its receipt" }).click();
  await page.getByText("to: production").click();
  await page.getByRole("link", { name: "paul" }).click();
  await see("called by alice");
  assert.equal(await rows().count(), 1);
});

test("a reload's row says what changed, and a server that nobody uses is not called ready", async () => {
  edge.setOperators({ ada: "admin", rita: "approve" });
  edge.reload();
  await open("ada", "operators");
  await see("changed operator rita (role)");
  await visit("Servers");
  await see("not in use");
});

test("what a row shows can be searched for, and its policy can be read", async () => {
  const alice = await edge.connect("alice");
  await alice.call("read_file", { path: "/srv/Rates.yaml" });
  await (await edge.connect("bob")).call("read_file", { path: "/srv/other" });
  for (const query of [
    "search=rates.yaml",
    "search=path: /srv/rates",
    "principal=alice",
    `session=${alice.session.slice(0, 12)}`,
  ]) {
    await open("rita", `receipts?${query}`);
    await see("Rates.yaml");
    assert.equal(await rows().count(), 1);
  }
  await rows().click();
  await page
    .getByRole("link", { name: /^[0-9a-f]{64}$/ })
    .last()
    .click();
  await see("require_confirmation");
});

test("an open receipt pauses the list and says so, is in the link, and offers Block", async () => {
  const alice = await edge.connect("alice");
  await alice.call("write_file", { path: `/srv/${"folder/".repeat(30)}rates.yaml`, fail: true });
  await open("ada", "receipts");
  await rows().getByText("tool error").click();
  assert.match(await rows().locator("summary.row").innerText(), /…[^…]*rates\.yaml/);
  for (let index = 0; index < 51; index++) await alice.call("read_file", {});
  await see("Paused while a row is open: 50 or more newer");

  await open("ada", new URL(page.url()).hash.slice(2));
  await button("Block").click();
  await confirm("Block");
  await see("caller is blocked");
  await page.getByText("tool error").click();
  await untilRows(50);
  await visit("Servers");
  await see("1 of 52 results");
});

test("a mistyped name is asked about, and a bare one is looked up", async () => {
  await edge.connect("alice");
  await open("ada", "blocks");
  const block = async (/** @type {string} */ name) => {
    await page.getByLabel("Principal to block").fill(name);
    await page.keyboard.press("Enter");
  };
  await block("alcie");
  await see("nobody was blocked");
  await block("static-bearer:alcie");
  await confirm("Block anyway");
  await see("Nobody known was affected");
  await block("alice");
  await confirm("Block");
  await see("Blocked static-bearer:alice. That hit 1 active session");
});

test("a bad link and a missing store are explained, and nothing stays loading", async () => {
  await open("ada", "receipts?since=soon");
  await see("This link is not valid");
  assert.equal(await visible("Loading").count(), 0);
  await open("ada", "recipts");
  await see("This link leads to no view");

  await edge.kill();
  edge.stores = [];
  edge.write("policy.yaml", "kernel: {allow_ephemeral_receipt_log: true, allow_ephemeral_revocation_store: true}");
  await edge.start();
  await open("ada");
  await page.getByText("Denied0since the start").waitFor();
  for (const view of ["Receipts", "Blocks", "Admin log"]) {
    await visit(view);
    await page.getByRole("heading", { name: view, level: 1 }).waitFor();
    await see(/This edge keeps no .*--state-dir/);
    assert.equal(await visible("Loading").count(), 0);
  }
});

test("users of one name from two issuers look different, and one of them is blocked", async () => {
  let alice;
  for (const realm of ["partners", "staff"]) {
    const signFor = await edge.trustIssuer(`https://login.example.com/realms/${realm}`);
    alice = await edge.connect("alice", signFor("alice"));
    await alice.call("read_file", {});
  }
  await (await edge.connect("alice")).call("read_file", {});
  await open("ada", "receipts");
  await untilRows(3);
  assert.deepEqual(await rows().locator(".who").allTextContents(), [
    "alice",
    "alice login.example.com/realms/staff",
    "alice login.example.com/realms/partners",
  ]);

  await visit("Blocks");
  await page.getByLabel("Principal to block").fill("alice");
  await page.keyboard.press("Enter");
  await page.locator(".title", { hasText: "staff#sub:alice" }).getByRole("button").click();
  await confirm("Block");
  await see("That hit 1 active session");
  assert.doesNotMatch((await alice?.call("read_file", {})) ?? '"done"', /"done"/);
  assert.match(await (await edge.connect("alice")).call("read_file", {}), /"done"/);
});

test("an edge in a fleet counts the fleet's calls, and shows another edge's block", async (context) => {
  await edge.joinNewFleet();
  const other = new Edge();
  context.after(() => other.remove());
  await other.join(edge.plane?.address ?? "");
  await (await other.connect("bob")).call("read_file", { path: "/srv/.env" });
  await (await edge.connect("alice")).call("read_file", {});
  await open("ada");
  await page.getByRole("link", { name: "Calls 2 in the last hour, across the fleet" }).waitFor();
  await page.getByRole("link", { name: "Denied 1" }).click();
  await rows().getByText("bob").waitFor();

  await visit("Sessions");
  await rows().getByText("ready").waitFor();
  await other.admin("ext/blocks", { principal: "static-bearer:alice" });
  await rows().getByText("blocked").waitFor();

  await kill(edge.plane?.process);
  await rows().getByText("unknown").waitFor();
  await visit("Receipts");
  await see("This view could not be updated");
  assert.equal(await visible("Loading").count(), 0);
});
