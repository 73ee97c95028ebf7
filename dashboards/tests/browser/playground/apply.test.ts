/** The playground as central serves it, applying a policy to a live gateway. */

import { expect, test } from "vitest";

import { EACH_SCREEN, open, screenshot, withDemo } from "../harness";
import { settled, slide } from "./support";

const demo = withDemo();

test.each(EACH_SCREEN)(
  "on a %s, the merging is applied and the stream keeps its other keys",
  async (screen) => {
    const page = await settled(await open(`${demo()}/playground`, screen));
    const [position, period] = screen === "desktop" ? [2, "15s"] : [1, "10s"];
    await slide(page, "Period", position);
    const tolerance = await page.getByLabel("Tolerance of flow").inputValue();
    await page.getByRole("button", { name: "Apply to a stream" }).click();
    const dialog = page.getByRole("dialog");
    const preview = await dialog.locator("pre").textContent();
    const [gateway = "", stream = ""] = (await dialog.getByRole("combobox").inputValue()).split("/");
    const running = async () =>
      (await fetch(`${demo()}/api/v1/gateways/${gateway}/policies/${stream}`)).text();
    const grace = /^grace = .*$/m.exec(await running())?.[0] ?? "the demo's policy has no grace";

    await dialog.getByRole("button", { name: "Apply", exact: true }).click();
    await dialog.getByText(/runs version \d+ of pump/).waitFor();
    await screenshot(page, `playground-apply-${screen}`);
    await expect.poll(running).toBe(preview);
    for (const line of [`period = "${period}"`, `flow = ${tolerance}`, grace])
      expect(preview).toContain(line);
  },
);

test("a gateway's refusal is shown", async () => {
  const page = await settled(await open(`${demo()}/playground`, "desktop"));
  const editor = page.getByLabel("Policy as TOML");
  await editor.fill((await editor.inputValue()).replace("sdm/pump/", "elsewhere/"));
  await page.getByRole("button", { name: "Apply to a stream" }).click();
  await page.getByRole("button", { name: "The whole policy" }).click();
  await page.getByRole("dialog").getByText("elsewhere/").waitFor();
  await page.getByRole("button", { name: "Apply", exact: true }).click();
  await page.getByRole("alert").getByText("refused the policy: a stream's name and topic filter").waitFor();
});
