// <onetwo-trace>: a tree with a timeline. Only the rows in view exist, so size costs little.

(() => {
  const { items, fields, text } = table;
  const { h, count, duration } = view;
  const ROW_HEIGHT = 26;
  const MAX_INDENT = 24;

  /** The spans in the order of the tree, each with the usage of all that is inside it. */
  function readSpans(root) {
    const spans = [];
    for (const stack = [[root, null]]; stack.length;) {
      const [cell, parent] = stack.pop();
      const span = { start: 0, end: 0, ...fields(cell), parent, open: true };
      const used = fields(fields(span.reply).usage);
      span.end = Math.max(span.start, span.end);
      span.depth = parent ? parent.depth + 1 : 0;
      span.failed = Boolean(span.error) && !text(span.error).startsWith("CancelledError");
      span.children = items(span.children);
      span.usage = {
        input: used.input_tokens ?? 0,
        output: used.output_tokens ?? 0,
        requests: used.requests ?? 0,
        replayedTokens: used.replayed_tokens ?? 0,
        replayedRequests: used.replayed_requests ?? 0,
      };
      spans.push(span);
      for (const child of [...span.children].reverse()) stack.push([child, span]);
    }
    for (const { parent, usage } of spans.slice(1).reverse()) {
      for (const key in usage) parent.usage[key] += usage[key];
    }
    return spans;
  }

  function heading(spans) {
    const [{ name, start, end, usage }] = spans;
    const stat = (label, figure) => h("span.stat", `${label} `, h("b", figure));
    const amount = (requests, tokens) => `${count(requests, "request")}, ${count(tokens, "token")}`;
    const tokens = usage.input + usage.output;
    return h(
      "header.head",
      h("h1", text(name)),
      stat("Took", duration(end - start)),
      stat("Spent", amount(usage.requests - usage.replayedRequests, tokens - usage.replayedTokens)),
      usage.replayedRequests &&
        stat("Replayed", amount(usage.replayedRequests, usage.replayedTokens)),
    );
  }

  function tint(span) {
    if (span.failed) return "error";
    if (span.request) return fields(span.reply).cached ? "replayed" : "sent";
    return span.call_id === undefined ? "plain" : "call";
  }

  function mount(host) {
    const spans = readSpans([Number(host.dataset.root)]);
    const origin = spans[0].start;
    const length = spans.reduce((most, span) => Math.max(most, span.end - origin), 1e-6);
    const search = Object.assign(h("input"), {
      type: "search",
      placeholder: "Search prompts and replies",
    });
    const status = h("output");
    const rows = h(".rows");
    const ticks = [0, 0.5, 1].map((share) => h("span", duration(length * share)));
    const tree = Object.assign(h(".tree", h(".axis", h("", ticks)), rows), {
      role: "tree",
      tabIndex: 0,
    });
    const detail = h(".detail");
    const filters = new Set();
    let shown = [];
    let query = "";
    let holds = null;
    const raised = (span) => span.failed && text(span.error) === text(spans[0].error);
    let selected = spans.findLast(raised) ?? spans.find((span) => span.request) ?? spans[0];

    function drawRow(span, index) {
      const bar = h(`.bar.${tint(span)}`);
      bar.style.left = `${((span.start - origin) / length) * 100}%`;
      bar.style.width = `${((span.end - span.start) / length) * 100}%`;
      const what = h(
        ".what",
        h("span.fold"),
        h("span.name", view.marked(text(span.name))),
        view.tags(span),
        view.summary(span),
      );
      what.style.paddingLeft = `${Math.min(span.depth, MAX_INDENT) * 16}px`;
      const row = h(
        span.hit ? ".row" : ".row.context",
        what,
        h(".time", duration(span.end - span.start)),
        h(".lane", bar),
      );
      row.style.top = `${index * ROW_HEIGHT}px`;
      row.onclick = (event) =>
        event.target.matches(".ot-fold") ? fold(span, !span.open) : select(span);
      if (span.children.length) row.ariaExpanded = span.open;
      return Object.assign(row, {
        role: "treeitem",
        ariaLevel: span.depth + 1,
        ariaSelected: span === selected,
      });
    }

    function draw() {
      view.highlight(query, holds);
      const first = Math.max(Math.floor(tree.scrollTop / ROW_HEIGHT) - 10, 0);
      const inView = shown.slice(first, first + Math.ceil(host.clientHeight / ROW_HEIGHT) + 20);
      rows.replaceChildren(...inView.map((span, i) => drawRow(span, first + i)));
    }

    function layOut() {
      for (const span of spans) {
        span.shown = span.needed && (!span.parent || (span.parent.shown && span.parent.open));
      }
      shown = spans.filter((span) => span.shown);
      rows.style.height = `${shown.length * ROW_HEIGHT + 6}px`;
      draw();
    }

    function fold(span, open) {
      span.open = open;
      layOut();
    }

    function foldAll(open) {
      for (const span of spans) span.open = open || !span.parent;
      layOut();
    }

    function select(span) {
      if (!span) return;
      selected = span;
      const top = shown.indexOf(span) * ROW_HEIGHT;
      tree.scrollTop = Math.min(
        Math.max(tree.scrollTop, top + 2 * ROW_HEIGHT - tree.clientHeight),
        top,
      );
      draw();
      detail.replaceChildren(view.detail(span));
      detail.scrollTop = 0;
      detail.querySelector("mark")?.scrollIntoView({ block: "nearest" });
    }

    /** Shows the spans that match, under those that hold them. */
    function filter() {
      query = search.value.trim().toLowerCase();
      holds = query && table.search(query);
      for (const span of spans) {
        const { name, inputs, output, error, request, reply, retries } = span;
        span.needed = span.hit =
          [...filters].every((test) => test(span)) &&
          (!holds || [name, inputs, output, error, request, reply, retries].some(holds));
      }
      for (const span of spans.slice(1).reverse()) {
        if (span.needed) span.parent.needed = span.parent.open = true;
      }
      const hits = spans.filter((span) => span.hit);
      const total = count(spans.length, "span");
      status.value =
        query || filters.size ? `${hits.length.toLocaleString("en")} of ${total}` : total;
      layOut();
      select(selected.hit ? selected : (hits.find((span) => span.request) ?? hits[0]));
    }

    const button = (label, onclick) => Object.assign(h("button", label), { onclick });

    function toggle(label, test) {
      const matching = spans.filter(test).length;
      return (
        matching &&
        button(`${label} ${matching.toLocaleString("en")}`, ({ target }) => {
          if (!filters.delete(test)) filters.add(test);
          target.ariaPressed = filters.has(test);
          filter();
        })
      );
    }

    search.oninput = filter;
    search.onkeydown = (event) => {
      const hits = shown.filter((span) => span.hit);
      const step = event.shiftKey ? -1 : 1;
      if (event.key === "Enter") select(hits.at((hits.indexOf(selected) + step) % hits.length));
    };
    tree.onscroll = draw;
    tree.onkeydown = (event) => {
      const act = {
        ArrowDown: () => select(shown[shown.indexOf(selected) + 1]),
        ArrowUp: () => select(shown[shown.indexOf(selected) - 1]),
        ArrowRight: () => fold(selected, true),
        ArrowLeft: () =>
          selected.open && selected.children.length
            ? fold(selected, false)
            : select(selected.parent),
        Home: () => select(shown[0]),
        End: () => select(shown.at(-1)),
      }[event.key];
      if (act) event.preventDefault();
      act?.();
    };
    host.append(
      heading(spans),
      h(
        ".tools",
        search,
        status,
        toggle("Requests", (span) => span.request),
        toggle("Errors", (span) => span.failed),
        toggle("Retried", (span) => items(span.retries).length),
        button("Collapse", () => foldAll(false)),
        button("Expand", () => foldAll(true)),
      ),
      h(".panes", tree, detail),
    );
    filter();
    new ResizeObserver(draw).observe(host);
  }

  const inView = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting && !target.firstChild) mount(target);
    }
  });
  customElements.define(
    "onetwo-trace",
    class extends HTMLElement {
      connectedCallback() {
        if (this.parentNode === document.body && !this.firstChild) mount(this);
        else inView.observe(this);
      }
    },
  );
})();
