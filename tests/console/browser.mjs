// Chromium, kept off the network, and a tab that records whatever a page should never do.

import assert from "node:assert/strict";
import { chromium } from "playwright-core";
import { DEADLINE_MS, eventually } from "./mesh.mjs";

export const launch = () => chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});

/** A new tab, and the list to which its errors, policy violations, dialogs, reloads and foreign requests are added. */
export async function watchedTab(browser, url) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  const problems = [];
  let loads = 0;
  page.setDefaultTimeout(DEADLINE_MS);
  page.on("console", (message) => ["error", "warning"].includes(message.type()) && problems.push(message.text()));
  page.on("pageerror", (error) => problems.push(error.stack));
  page.on("load", () => ++loads > 1 && problems.push("the page was loaded again"));
  page.on("request", (request) => request.url().startsWith(url) || problems.push(`a request for ${request.url()}`));
  page.on("dialog", (dialog) => {
    problems.push(`a dialog: ${dialog.message()}`);
    return dialog.dismiss();
  });
  await page.addInitScript(() =>
    addEventListener("securitypolicyviolation", (event) => console.error(`a violation of ${event.violatedDirective}`)));
  return { page, problems };
}

/** Waits until the visible text of `locator` has the string, or matches the pattern. */
export const shows = (locator, wanted) => eventually(async () => {
  assert(await locator.isVisible(), `${locator} is not visible`);
  const text = await locator.innerText();
  assert(typeof wanted === "string" ? text.includes(wanted) : wanted.test(text), `${locator} lacks ${wanted}:\n${text}`);
});

export const hasFocus = (locator) =>
  eventually(async () => assert(await locator.evaluate((element) => element === document.activeElement), `${locator} lacks the focus`));
