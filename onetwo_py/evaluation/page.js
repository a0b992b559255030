// Filters the rows of a report or a comparison.
{
  const [search, kind, count] = document.querySelector(".controls").children;
  const rows = [...document.querySelectorAll("main > .row")];
  const textOf = (row) => [...row.querySelectorAll(":scope > dl > dd")].map((dd) => dd.textContent);
  let texts;
  const filter = () => {
    const sought = search.value.toLowerCase();
    if (sought) texts ??= rows.map((row) => textOf(row).join("\n").toLowerCase());
    rows.forEach((row, index) => {
      const ofKind = kind.value === "all" || row.classList.contains(kind.value);
      row.hidden = !ofKind || (sought !== "" && !texts[index].includes(sought));
    });
    count.value = `${rows.filter((row) => !row.hidden).length.toLocaleString("en")} shown`;
  };
  search.addEventListener("input", filter);
  kind.addEventListener("change", filter);
  filter();
}
