// What an operator can do: offered if the token may, asked about first, and its outcome told.

import { Unreachable, messageOf } from "./api.js";
import { h } from "./dom.js";
import { plain } from "./text.js";

/**
 * @typedef {object} Action
 * @property {string} label
 * @property {import("./api.js").Permission} needs
 * @property {string} question
 * @property {() => import("./dom.js").Child[]} explain what follows from it; an input here reaches `run`
 * @property {(form: FormData) => Promise<string>} run it gives the outcome, in a sentence
 * @property {string} [gone] what to say if it ceases to be offered while its dialog is open
 * @property {"primary" | "danger"} [tone] of the button that offers it
 */

/** @type {string[]} */
let permissions = [];
/** @type {{dialog: HTMLDialogElement, action: Action, opener?: Element, confirm: HTMLButtonElement} | undefined} */
let asking;

/** @param {string[]} granted */
export function permit(granted) {
  permissions = granted;
}

/** @param {import("./api.js").Permission} permission */
export function may(permission) {
  return permissions.includes(permission);
}

/** A button for `action`, unless this token may not. @param {Action} action */
export function offer(action) {
  /** @type {HTMLButtonElement} */
  const button = h("button", { type: "button", class: action.tone, click: () => ask(action, button) }, action.label);
  return may(action.needs) && button;
}

/** @param {string} outcome */
function tell(outcome) {
  document.dispatchEvent(new CustomEvent("acted", { detail: outcome }));
}

export function closeDialog() {
  asking?.dialog.close();
}

/** Closes a dialog whose button has left the view: what it asks about has ended or changed. */
export function reviewDialog() {
  if (!asking?.dialog.open || asking.confirm.disabled || asking.opener?.isConnected !== false) return;
  closeDialog();
  tell(asking.action.gone ?? "That changed meanwhile, so the question was closed.");
}

/**
 * The focus begins on Cancel, so that a key pressed twice does nothing.
 * @param {Action} action @param {Element} [opener] the button that offers it
 */
export function ask(action, opener) {
  const dialog = h("dialog", { "aria-labelledby": "question" });
  const error = h("p", { class: "error", role: "alert" });
  const cancel = h("button", { type: "button", click: () => dialog.close() }, "Cancel");
  const confirm = h("button", { class: action.tone === "primary" ? "primary" : "destructive" }, action.label);

  /** @param {SubmitEvent} event */
  async function submit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      const outcome = await action.run(new FormData(form));
      dialog.close();
      tell(outcome);
    } catch (failure) {
      const unknown = failure instanceof Unreachable ? " The action may or may not have been taken." : "";
      error.replaceChildren(plain(`${messageOf(failure)}${unknown}`));
      confirm.disabled = false;
      cancel.focus();
    }
  }

  const form = h(
    "form",
    { submit },
    h("h2", { id: "question" }, action.question),
    h("div", { class: "explanation" }, ...action.explain()),
    h("div", { class: "buttons" }, error, cancel, confirm),
  );
  dialog.append(form);
  dialog.addEventListener("close", () => dialog.remove());
  closeDialog();
  asking = { dialog, action, opener, confirm };
  document.body.append(dialog);
  dialog.showModal();
  (form.querySelector("input") ?? cancel).focus({ preventScroll: true });
  dialog.scrollTop = 0;
}
