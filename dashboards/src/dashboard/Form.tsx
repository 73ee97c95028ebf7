/** A form that hands its fields to a callback instead of loading a new page. */

import type { ComponentChildren as Children } from "preact";

interface FormProps {
  class?: string;
  /** `text` returns the trimmed content of the field with the given name. */
  onSubmit: (text: (name: string) => string, data: FormData) => void;
  children: Children;
}

export function Form({ onSubmit, ...rest }: FormProps) {
  return (
    <form
      class="stack"
      {...rest}
      onSubmit={(event) => {
        event.preventDefault();
        const data = new FormData(event.currentTarget);
        onSubmit((name) => {
          const value = data.get(name);
          return typeof value === "string" ? value.trim() : "";
        }, data);
      }}
    />
  );
}
