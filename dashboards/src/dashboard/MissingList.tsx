import { dateTime } from "../shared/format";
import { Badge } from "../shared/ui";
import type { Missing } from "./answer";

const MOST = 50;

export function MissingList({ missing }: { missing: readonly Missing[] }) {
  const at = (word: string, time: string | null) =>
    time === null ? "" : ` ${word} ${dateTime(Date.parse(time))}`;
  return (
    <ul class="plain small">
      {missing.slice(0, MOST).map(({ gateway, stream, state, from, to, cause }) => (
        <li>
          <Badge tone={state === "lost" ? "bad" : "info"}>{state}</Badge> {stream} at {gateway}
          {at("from", from)}
          {at("to", to)}: {cause}
        </li>
      ))}
      {missing.length > MOST && <li>and {missing.length - MOST} more</li>}
    </ul>
  );
}
