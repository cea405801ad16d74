import js from "@eslint/js";
import globals from "globals";

const message = "Callers, agents and peers write what the console shows. Build the page with h() and render().";
const parsers = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "createContextualFragment", "parseFromString", "srcdoc", "write", "writeln"];

export default [
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-shadow": "error", "prefer-const": "error" } },
  {
    files: ["console/*.js"],
    languageOptions: { globals: globals.browser },
    rules: { "no-restricted-properties": ["error", ...parsers.map((property) => ({ property, message }))] },
  },
  // The tests hand functions to the page.
  { files: ["*.mjs"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
