// Reads the rows that trace_store.py writes, on demand, and searches them.
"use strict";

const table = (() => {
  const rows = JSON.parse(document.getElementById("onetwo-rows").textContent);
  const row = (cell) => (Array.isArray(cell) ? rows[cell[0]] : cell);
  const isRecord = (found) => found[0] < "a"; // Classes have capitals.

  /** "str", "scalar", "list", "dict", "Message" and so on. */
  function kind(cell) {
    const found = row(cell);
    if (!Array.isArray(found)) return typeof found === "string" ? "str" : "scalar";
    return { lines: "str", more: "list" }[found[0]] ?? found[0];
  }

  function items(cell) {
    if (!Array.isArray(cell)) return [];
    const pieces = [];
    let found = row(cell);
    let wanted = Infinity;
    for (; found[0] === "more"; found = row(found[1])) {
      pieces.push(found.slice(3, 3 + Math.max(wanted - found[2], 0)));
      wanted = Math.min(wanted, found[2]);
    }
    pieces.push(found.slice(1, 1 + wanted));
    return pieces.reverse().flat();
  }

  const pairs = (cell) => items(cell).flatMap((key, i, all) => (i % 2 ? [] : [[key, all[i + 1]]]));
  const fields = (cell) => (Array.isArray(cell) ? row(cell)[1] : {});

  function text(cell) {
    const found = row(cell) ?? "";
    if (!Array.isArray(found)) return String(found);
    return found[0] === "lines" ? items(found[1]).map(text).join("\n") : String(found[1]);
  }

  /** A value as JSON, or as near as it comes; on one line if `flat`; cut after about `room`. */
  function write(cell, { flat = false, room = Infinity } = {}) {
    const quote = (string) => JSON.stringify(string.length > room ? string.slice(0, room) : string);
    function group(open, close, parts, indent, each) {
      const shown = [];
      for (const part of parts) {
        shown.push(room > 0 ? each(part, indent + "  ") : "…");
        if ((room -= 2) <= -2) break;
      }
      const line = shown.join(", ");
      if (flat || (line.length < 60 && !line.includes("\n"))) return open + line + close;
      return `${open}\n${indent}  ${shown.join(`,\n${indent}  `)}\n${indent}${close}`;
    }
    function any(cell, indent) {
      const tag = kind(cell);
      if (tag === "dict") {
        return group("{", "}", pairs(cell), indent, ([k, v], i) => `${any(k, i)}: ${any(v, i)}`);
      }
      if (["list", "tuple", "set"].includes(tag)) return group("[", "]", items(cell), indent, any);
      if (tag < "a") {
        const named = Object.entries(fields(cell));
        return group(`${tag}(`, ")", named, indent, ([k, v], i) => `${k}=${any(v, i)}`);
      }
      let leaf = tag === "scalar" ? String(cell) : text(cell);
      if (tag === "str") leaf = quote(leaf);
      if (tag === "bytes") leaf = `<${size(cell).toLocaleString("en")} bytes>`;
      if (tag === "int") leaf = leaf.replace(/0x.*/, (hex) => BigInt(hex));
      room -= leaf.length;
      return leaf;
    }
    return any(cell, "");
  }

  const size = (cell) => Math.floor((text(cell).replace(/=?=$/, "").length * 3) / 4);

  /** Gives a test of whether a cell holds `query`. Each row is read once, however often used. */
  function search(query) {
    const first = new Float64Array(rows.length); // The position of each row's first hit.
    const holds = (cell) =>
      Array.isArray(cell)
        ? first[cell[0]] < Infinity
        : String(cell ?? "")
            .toLowerCase()
            .includes(query);
    const position = (cells, from = 0) => {
      const index = cells.findIndex(holds);
      return index < 0 ? Infinity : from + index;
    };
    rows.forEach((found, n) => {
      if (typeof found === "string") first[n] = position([found]);
      else if (found[0] === "bytes" || found[0] === "Usage") first[n] = Infinity;
      else if (isRecord(found)) first[n] = position(Object.values(found[1]));
      else if (found[0] !== "more") first[n] = position(found.slice(1));
      else if (first[found[1][0]] < found[2]) first[n] = first[found[1][0]];
      else first[n] = position(found.slice(3), found[2]);
    });
    return holds;
  }

  return { kind, items, pairs, fields, text, write, size, search };
})();
