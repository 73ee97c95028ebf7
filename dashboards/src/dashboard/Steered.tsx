import { type StreamStatus, phrasesOf } from "../shared/status";
import { href } from "./location";

/** What the controller lays over a stream's policy, if anything. */
export function Steered({ gateway, stream: { steering } }: { gateway: string; stream: StreamStatus }) {
  if (steering === null) return null;
  return (
    <p class="steered">
      <span class="muted">Set by the controller:</span> {phrasesOf(steering).join(" · ")} ·{" "}
      <a href={href("control", { tab: "controller", of: gateway })}>Why?</a>
    </p>
  );
}
