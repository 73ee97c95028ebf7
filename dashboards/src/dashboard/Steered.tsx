/** A line that says how the controller overrides ("steers") a stream's policy, with a link to its reasons. */

import type { StreamStatus } from "../shared/apiTypes";
import { phrasesOf } from "../shared/status";
import { href } from "./location";

export function Steered({ gateway, stream: { steering } }: { gateway: string; stream: StreamStatus }) {
  if (steering === null) return null;
  return (
    <p class="steered">
      <span class="muted">Set by the controller:</span> {phrasesOf(steering).join(" · ")} ·{" "}
      <a href={href("control", { tab: "controller", of: gateway })}>Why?</a>
    </p>
  );
}
