/** Tests the moments of editing a policy that are too brief for a browser test to catch. */

import { expect, test } from "vitest";

import { overwriteWarning, policyState } from "./policyState";

const stream = (running: number, wanted: number, error: string | null = null) => ({
  policy_version: running,
  wanted_policy_version: wanted,
  policy_error: error,
});

test("a draft of a text that is about to be replaced counts as out of date", () => {
  const { base } = policyState(stream(2, 2), { version: 1, text: "old" }, undefined);
  expect(base).toEqual({ version: 1, text: "old" });
  expect(overwriteWarning(stream(2, 2), base.version, undefined)).toContain("version 2");
});

test("the user's own order stays on screen until the running text has caught up", () => {
  const state = policyState(stream(2, 2), { version: 1, text: "old" }, { version: 2, text: "mine" });
  expect(state).toEqual({ base: { version: 2, text: "mine" }, order: undefined });
});

test("replacing a refused order loses nothing", () => {
  expect(overwriteWarning(stream(1, 2, "wrong"), 2, undefined)).toBeUndefined();
  expect(overwriteWarning(stream(1, 2), 2, undefined)).toContain("pending");
});
