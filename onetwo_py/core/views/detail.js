// Draws one span in full. Whatever was recorded goes into text nodes, and never into markup.

const view = (() => {
  const { kind, items, pairs, fields, text, write } = table;
  const SHOWN_CHARACTERS = 20000;
  const SHOWN_MESSAGES = 8;
  const UNPRINTABLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
  const SPACE_MARKS = { " ": "·", "\n": "↵", "\t": "⇥", "\r": "␍" };
  const unfolded = new Set(); // What a reader opens stays open from span to span.
  let query = "";
  let holds = null;

  /** An element from "tag.class.class" and its children, of which those that are falsy are none. */
  function h(spec, ...children) {
    const [tag, ...classes] = spec.split(".");
    const element = document.createElement(tag || "div");
    element.className = classes.map((name) => `ot-${name}`).join(" ");
    for (const child of children.flat(Infinity)) if (child) element.append(child);
    return element;
  }

  const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
  const spell = (c) => {
    const hex = c.charCodeAt(0).toString(16);
    return c === "\r" ? "\\r" : hex.length > 2 ? `\\u${hex}` : `\\x${hex.padStart(2, "0")}`;
  };
  const printable = (string) => string.replace(UNPRINTABLE, spell);

  function duration(seconds) {
    if (seconds >= 120) return `${(seconds / 60).toFixed(1)} min`;
    if (seconds >= 1) return `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
    return `${(seconds * 1000).toFixed(seconds && seconds < 0.01 ? 1 : 0)} ms`;
  }

  function marked(string) {
    if (!query) return string;
    const pattern = new RegExp(`(${query.replace(/[^\w\s]/g, "\\$&")})`, "i");
    return string.split(pattern).map((piece, i) => (i % 2 ? h("mark", piece) : piece));
  }

  /** A button that gives way to what `make` draws. */
  function more(label, make) {
    const button = h("button", label);
    button.onclick = () => button.replaceWith(h("span", make()));
    return button;
  }

  function block(string) {
    const body = string.trimEnd();
    const end = [...string.slice(body.length)].map((c) => SPACE_MARKS[c] ?? spell(c)).join("");
    const rest = body.slice(SHOWN_CHARACTERS);
    const drawRest = () => marked(printable(rest));
    const sought = query && rest.toLowerCase().includes(query);
    return h(
      ".text",
      marked(printable(body.slice(0, SHOWN_CHARACTERS))),
      rest &&
        (sought ? drawRest() : more(`Show ${count(rest.length, "more character")}`, drawRest)),
      end && Object.assign(h("span.space", end), { title: "Whitespace at the end" }),
    );
  }

  const box = (style, label, ...inner) =>
    h(`.message.${style}`, label && h(".label", label), inner);

  function folded(label, make) {
    const details = h("details", h("summary", label));
    details.addEventListener("toggle", () => details.append(h("", make())), { once: true });
    details.ontoggle = () => (details.open ? unfolded.add(label) : unfolded.delete(label));
    details.open = unfolded.has(label);
    return details;
  }

  function chunk({ content, content_type }) {
    if (kind(content) !== "bytes") return block(text(content));
    const type = text(content_type);
    const alt = `<${type}, ${count(table.size(content), "byte")}>`;
    if (!type.startsWith("image/")) return block(alt);
    return Object.assign(h("img"), { alt, src: `data:${type};base64,${text(content)}` });
  }

  function messages(cells) {
    if (cells.length <= 2 * SHOWN_MESSAGES) return cells.map(value);
    const skip = (run) =>
      run.length && more(`Show ${count(run.length, "message")}`, () => run.map(value));
    const earlier = cells.slice(0, -SHOWN_MESSAGES);
    const one = Math.max(holds ? earlier.findIndex(holds) : 0, 0); // The first, or the first match.
    const latest = cells.slice(-SHOWN_MESSAGES).map(value);
    return [skip(earlier.slice(0, one)), value(earlier[one]), skip(earlier.slice(one + 1)), latest];
  }

  /** Content as itself, and any other value as data. */
  function value(cell) {
    const f = fields(cell);
    switch (kind(cell)) {
      case "str":
        return block(text(cell));
      case "Chunk":
        return chunk(f);
      case "ChunkList":
        return items(f.chunks).map(value);
      case "Thinking":
        return box("thinking", "thinking", value(f.text));
      case "ToolCall":
        return box("call", `call ${text(f.name)}`, value(f.arguments));
      case "ToolResult": {
        const label = `${f.is_error ? "error from" : "result of"} ${text(f.name)}`;
        return box(f.is_error ? "error" : "call", label, value(f.content));
      }
      case "ToolSpec":
        return box(
          "setting",
          `tool ${text(f.name)}`,
          value(f.description),
          folded("Parameters", () => value(f.parameters)),
        );
      case "Message": {
        const parts = kind(f.content) === "str" ? [f.content] : items(f.content);
        const source = f.source && h("span.source", marked(text(f.source)));
        return box(f.role, [f.role, source], parts.map(value));
      }
      case "Reply":
        return f.value === undefined ? value(f.message) : box("assistant", "", value(f.value));
      case "list":
      case "tuple": {
        const all = items(cell);
        const isContent = (item) => ["Message", "Chunk", "ChunkList"].includes(kind(item));
        if (all.some(isContent)) return messages(all);
      }
    }
    return block(write(cell ?? null, { room: 2e7 }));
  }

  /** A value on part of a line. */
  function gist(cell) {
    const f = fields(cell);
    switch (kind(cell)) {
      case "str":
        return text(cell).slice(0, 200);
      case "Reply":
        return gist(f.value ?? f.message);
      case "Message":
        return kind(f.content) === "str" ? gist(f.content) : items(f.content).map(gist).join(" ");
      case "Chunk":
        return kind(f.content) === "bytes" ? `<${text(f.content_type)}>` : gist(f.content);
      case "ChunkList":
        return items(f.chunks).map(gist).join("");
      case "Thinking":
        return "";
      case "ToolResult":
        return gist(f.content);
      case "ToolCall":
        return `${text(f.name)}(${gist(f.arguments)})`;
      case "list": {
        const all = items(cell);
        if (all.some((item) => kind(item) === "Message")) return gist(all.at(-1));
      }
    }
    return write(cell ?? null, { flat: true, room: 200 });
  }

  function summary(span) {
    const piece = (string) => h("span.gist", marked(printable(string)));
    const given = pairs(span.inputs)
      .slice(0, 1)
      .map(([, cell]) => piece(gist(cell)));
    const outcome = span.error ? text(span.error).slice(0, 200) : gist(span.output);
    return [given, h("span.muted", "→"), piece(outcome)];
  }

  function tags(span) {
    const reply = fields(span.reply);
    const retries = items(span.retries).length;
    return [
      span.call_id !== undefined && h("span.tag.call", "tool"),
      span.error &&
        h(`span.tag.${span.failed ? "error" : "plain"}`, span.failed ? "error" : "cancelled"),
      retries && h("span.tag.retry", `retried ${retries}×`),
      ["length", "context"].includes(reply.finish_reason) && h("span.tag.retry", "cut short"),
      reply.cached && h("span.tag.replayed", "replayed"),
    ];
  }

  function asked(request) {
    const options = pairs(request.options);
    const option = (name) => options.find(([key]) => key === name)?.[1];
    const rest = options.filter(([key]) => key !== "tools" && key !== "schema");
    const isChat = request.builtin === "chat";
    const sources = new Set(isChat ? items(request.input).map((m) => text(fields(m).source)) : []);
    const label = ["prompt", [...sources].map((name) => name && h("span.source", marked(name)))];
    return [
      request.formatted === undefined && isChat
        ? value(request.input)
        : box("prompt", label, value(request.formatted ?? request.input)),
      request.formatted !== undefined && isChat && folded("Messages", () => value(request.input)),
      items(option("tools")).map(value),
      option("schema") && box("setting", "schema", value(option("schema"))),
      rest.length &&
        box(
          "setting",
          "options",
          block(
            rest.map(([key, cell]) => `${text(key)}=${write(cell, { flat: true })}`).join(", "),
          ),
        ),
      request.body && folded("Wire body", () => value(request.body)),
    ];
  }

  function detail(span) {
    const request = span.request && fields(span.request);
    const { input, output } = span.usage;
    const inputs = () =>
      pairs(span.inputs).map(([name, cell]) => box("setting", text(name), value(cell)));
    const outcome = [
      items(span.retries).map((why, i) => box("retry", `attempt ${i + 1} failed`, value(why))),
      span.reply && fields(span.reply).finish_reason !== "error" && value(span.reply),
      span.error && box("error", "error", value(span.error)),
      !span.reply && !span.error && box("assistant", "", value(span.output)),
    ];
    return h(
      "",
      h(
        ".title",
        h("b", text(span.name)),
        request && h("span.tag.sent", text(request.model)),
        tags(span),
        h(
          "span.muted",
          duration(span.end - span.start),
          input + output && ` · ${count(input, "token")} in, ${output.toLocaleString("en")} out`,
        ),
      ),
      h(
        ".sides",
        h(
          "section",
          h("h2", request ? "Request" : "Inputs"),
          request ? [asked(request), folded("Arguments", inputs)] : inputs(),
        ),
        h("section", h("h2", request ? "Reply" : "Output"), outcome),
      ),
    );
  }

  function highlight(text, test) {
    [query, holds] = [text, test];
  }

  return { h, count, duration, marked, summary, tags, detail, highlight };
})();
