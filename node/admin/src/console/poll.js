// Asks one question again and again. Each has its own loop, so a node that delays the search of the mesh does not delay the map.

/** The step of the node's statistics. */
const POLL_MS = 2000;

/** @template T */
export class Poll {
  #timer = 0;
  #asking = new AbortController();

  /**
   * @param {(signal: AbortSignal) => Promise<T> | false} ask False while there is nothing to ask, which ends the loop.
   * @param {(answer: T) => void} take
   * @param {() => boolean} isWanted Whether to go on after a pause.
   */
  constructor(ask, take, isWanted) {
    this.ask = ask;
    this.take = take;
    this.isWanted = isWanted;
  }

  /** Asks at once, and drops the answer to any earlier question. */
  async start() {
    this.stop();
    const { signal } = (this.#asking = new AbortController());
    const answer = await this.ask(signal);
    if (answer === false || signal.aborted) return;
    this.#timer = setTimeout(() => this.isWanted() && this.start(), POLL_MS);
    this.take(answer);
  }

  stop() {
    clearTimeout(this.#timer);
    this.#asking.abort();
  }
}
