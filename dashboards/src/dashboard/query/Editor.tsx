/** The component for the SQL editor. It loads codemirror.ts when it is first shown. */

import type { EditorView } from "@codemirror/view";
import { useLayoutEffect, useRef } from "preact/hooks";

import { Loaded, useLoad } from "../hooks";
import type { EditorProps, mount as Mount } from "./codemirror";

export function Editor(props: EditorProps) {
  const library = useLoad("editor", () => import("./codemirror"));
  return <Loaded from={library}>{({ mount }) => <Mounted {...props} mount={mount} />}</Loaded>;
}

function Mounted({ mount, ...props }: EditorProps & { mount: typeof Mount }) {
  const host = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView | undefined>(undefined);
  const latest = useRef(props);
  latest.current = props;
  useLayoutEffect(() => {
    if (host.current) view.current = mount(host.current, latest);
    return () => view.current?.destroy();
  }, [mount]);
  useLayoutEffect(() => {
    const text = view.current?.state.doc;
    if (text && text.toString() !== props.sql)
      view.current?.dispatch({ changes: { from: 0, to: text.length, insert: props.sql } });
  }, [props.sql]);
  return <div class="editor" ref={host} />;
}
