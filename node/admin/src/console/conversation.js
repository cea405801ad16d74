// What an operator and an agent have said, put together from the items of A2A 1.0 streams.

/**
 * @import {Artifact, Message, Part, Status, StreamItem} from "./api.js"
 *
 * @typedef {object} Line
 * @property {string} key An item with the same one belongs to this line.
 * @property {"operator" | "agent" | "problem"} kind
 * @property {string} label
 * @property {string} text
 */

/** A page with more is slow to draw. The oldest goes first. */
const MOST_LINES = 200;
const MOST_CHARACTERS = 200_000;

/** @param {Part[]} parts */
const textOf = (parts = []) =>
  parts.map((part) => part.text ?? ("data" in part ? `${JSON.stringify(part.data, null, 2)}\n` : `[file ${part.filename ?? part.url ?? ""}]\n`)).join("");

export class Conversation {
  /** @type {Line[]} */
  lines = [];
  contextId = "";
  /** Of the latest task. */
  taskId = "";
  state = "";
  #notes = 0;

  /** @param {string} target @param {string} caller */
  constructor(target, caller) {
    this.target = target;
    this.caller = caller;
  }

  get isAsking() {
    return this.state === "input-required" || this.state === "auth-required";
  }

  /** @param {Line["kind"]} kind @param {string} label @param {string} text */
  note(kind, label, text) {
    this.#put({ key: `note ${this.#notes++}`, kind, label, text });
  }

  /** @param {StreamItem} item */
  take({ task, statusUpdate, artifactUpdate, message, error }) {
    if (error) this.note("problem", "Error", error);
    if (task) this.taskId = task.id;
    this.contextId = (task ?? message)?.contextId ?? this.contextId;
    for (const artifact of task?.artifacts ?? []) this.#takeArtifact(artifact, false);
    if (artifactUpdate) this.#takeArtifact(artifactUpdate.artifact, artifactUpdate.append ?? false);
    const status = (task ?? statusUpdate)?.status;
    if (status) this.#takeStatus(status);
    if (message) {
      this.state = "completed";
      this.#takeMessage(message, "agent", this.target);
    }
  }

  /** @param {Status} status */
  #takeStatus({ state, message }) {
    this.state = state.replace("TASK_STATE_", "").toLowerCase().replaceAll("_", "-");
    const isProblem = this.state === "failed" || this.state === "rejected";
    if (message) this.#takeMessage(message, isProblem ? "problem" : "agent", `${this.target} · ${this.state}`);
  }

  /** @param {Message} message @param {Line["kind"]} kind @param {string} label */
  #takeMessage({ messageId, parts }, kind, label) {
    // An agent may give all its messages one id, so only a repeat of the text too is the same message.
    const text = textOf(parts);
    this.#put({ key: `${this.taskId} message ${messageId} ${text}`, kind, label, text });
  }

  /** @param {Artifact} artifact @param {boolean} append */
  #takeArtifact({ artifactId, name, parts }, append) {
    const label = name ? `${this.target} · ${name}` : this.target;
    this.#put({ key: `${this.taskId} artifact ${artifactId}`, kind: "agent", label, text: textOf(parts) }, append);
  }

  /** @param {Line} next */
  #put(next, append = false) {
    const known = this.lines.find(({ key }) => key === next.key);
    const text = known && append ? known.text + next.text : next.text;
    (known ?? next).text = text.length > MOST_CHARACTERS ? `…${text.slice(-MOST_CHARACTERS)}` : text;
    if (!known) this.lines = [...this.lines, next].slice(-MOST_LINES);
  }
}
