// Lets a test drive an SDK's client, in the protocol that serve.py describes.
import { createInterface } from "node:readline";

// The SDKs log to stdout, which carries the answers.
console.debug = console.log = console.error;

/** @param {object} line */
const say = (line) => process.stdout.write(`${JSON.stringify(line)}\n`);

/**
 * @template Client
 * @param {(peer: {url: string, binding: string}) => Promise<Client>} connect
 * @param {(client: Client, call: string, params: any, options: object) => AsyncIterable<object>} perform
 */
export async function serve(connect, perform) {
  const clients = new Map();
  for await (const line of createInterface({ input: process.stdin })) {
    const { call, params, peer } = JSON.parse(line);
    const key = JSON.stringify(peer);
    try {
      if (!clients.has(key)) clients.set(key, await connect(peer));
      const options = { serviceParameters: peer.headers };
      for await (const item of perform(clients.get(key), call, params, options)) say({ item });
      say({ end: true });
    } catch (error) {
      console.error(error);
      say({ error: `${error.name}: ${error.message}` });
    }
  }
  process.exit(0);
}
