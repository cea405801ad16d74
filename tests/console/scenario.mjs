// What the tests share: one browser, a mesh for each test, and the parts of the page.

import assert from "node:assert/strict";
import { it } from "node:test";
import { launch, watchedTab } from "./browser.mjs";
import { Mesh } from "./mesh.mjs";

export const browser = await launch();

/** A test with a mesh of its own. `provoked` matches what Chromium itself logs of the requests that the test makes fail. */
export function scenario(name, run, provoked) {
  it(name, async (t) => {
    const mesh = new Mesh();
    const tabs = [];
    t.after(() => Promise.all(tabs.map(({ page }) => page.close())).finally(() => mesh.close()));
    const open = async (node, fragment = "") => {
      const tab = await watchedTab(browser, node.console);
      tabs.push(tab);
      await tab.page.goto(node.console + fragment);
      return tab.page;
    };
    await run(mesh, open, t);
    const isProvoked = (text) => text.startsWith("Failed to load resource") && provoked?.test(text);
    assert.deepEqual(tabs.flatMap(({ problems }) => problems).filter((text) => !isProvoked(text)), []);
  });
}

export const onMap = (page, label) => page.locator("#map").getByRole("button", { name: label, exact: true });
export const taskRow = (page, text) => page.locator("#task-list tr", { hasText: text });
export const agentRows = (page, name) => page.locator("#agents tbody", { has: page.getByRole("button", { name, exact: true }) });

export async function unlock(page, token) {
  await page.getByRole("textbox", { name: "Admin token" }).fill(token);
  await page.keyboard.press("Enter");
}
