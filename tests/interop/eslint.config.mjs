import js from "@eslint/js";

const globals = ["Buffer", "URL", "console", "fetch", "process"];

export default [
  js.configs.recommended,
  { languageOptions: { globals: Object.fromEntries(globals.map((name) => [name, "readonly"])) } },
];
