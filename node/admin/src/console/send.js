// The panel that sends a message to an agent, and shows the answer as it comes.

import * as api from "./api.js";
import { Conversation } from "./conversation.js";
import { hasEnded, toneOfState } from "./counts.js";
import { badge, byId, empty, h, render } from "./dom.js";
import { withToken } from "./login.js";

/** A reader who has scrolled further than this from the end is left there. */
const FOLLOW_PX = 40;

const panel = byId("send");
const form = /** @type {HTMLFormElement} */ (byId("send-form"));
const [target, caller, text] = ["send-target", "send-caller", "send-text"].map((id) => /** @type {HTMLInputElement} */ (byId(id)));

let conversation = new Conversation("", "");
/** Set while an answer is read. @type {AbortController | undefined} */
let reading;
let frame = 0;
/** @type {(id: string) => void} */
let showTask = () => {};

/** @param {(id: string) => void} openTask @param {string} [agent] */
export function openSend(openTask, agent) {
  showTask = openTask;
  if (agent && agent !== target.value) {
    target.value = agent;
    startOver();
  }
  panel.hidden = false;
  draw();
  (target.value ? text : target).focus();
}

export function closeSend() {
  if (panel.hidden) return;
  panel.hidden = true;
  byId("compose").focus({ preventScroll: true });
}

/** Stops reading. The task goes on. */
export function startOver() {
  reading?.abort();
  reading = undefined;
  conversation = new Conversation(target.value.trim(), caller.value.trim());
  draw();
}

async function send() {
  if (conversation.target !== target.value.trim() || conversation.caller !== caller.value.trim()) startOver();
  if (reading) return;
  const talk = conversation;
  const { signal } = (reading = new AbortController());
  const taskId = talk.isAsking ? talk.taskId : "";
  const message = { target: talk.target, caller: talk.caller || undefined, text: text.value, contextId: talk.contextId, taskId };
  draw();
  const items = await withToken("Sending", () => api.send(message, signal));
  if (signal.aborted) return;

  if (items instanceof api.ApiError) {
    talk.note("problem", items.status === 0 ? "It may not have been sent" : "Not sent", items.message);
    // The task that asked has ended or expired, so the next message begins another.
    if (items.status === 400 || items.status === 404) talk.state = "";
  } else if (items) {
    if (text.value === message.text) text.value = "";
    Object.assign(talk, { taskId, state: "submitted" });
    talk.note("operator", "You", message.text);
    for await (const item of items) {
      if (signal.aborted) return;
      talk.take(item);
      frame ||= requestAnimationFrame(draw);
    }
    if (signal.aborted) return;
    if (!hasEnded(talk.state) && !talk.isAsking) {
      talk.note("problem", "The answer broke off", "The task may go on. Open it to see.");
      talk.state = "";
    }
  }
  reading = undefined;
  draw();
}

function draw() {
  frame = 0;
  const { lines, state, taskId, isAsking } = conversation;
  const log = byId("send-log");
  const follows = log.scrollHeight - log.scrollTop - log.clientHeight < FOLLOW_PX;
  render(log, lines.length === 0
    ? empty("Talk to an agent", "Sending needs the admin token, and makes a real task.")
    : lines.map((line) => h("div", { key: line.key, class: `said ${line.kind}` }, h("span", "quiet", line.label), h("pre", {}, line.text))));
  if (follows) log.scrollTop = log.scrollHeight;
  render(byId("send-state"),
    state && badge(toneOfState(state), state),
    taskId && h("button", { type: "button", class: "link", onclick: () => showTask(taskId) }, "Open task"));
  render(byId("send-submit"), isAsking ? "Answer" : "Send");
  byId("send-submit").toggleAttribute("disabled", reading !== undefined);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  send();
});
text.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});
byId("send-new").addEventListener("click", () => {
  startOver();
  text.focus();
});
byId("send-close").addEventListener("click", closeSend);
