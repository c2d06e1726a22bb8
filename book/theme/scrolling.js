// mdBook turns the page at an arrow key. In a table, listing or diagram that is too wide, the key scrolls it instead.
for (const box of document.querySelectorAll("main .table-wrapper, main .diagram, main pre > code:not([data-copy])")) {
  const isTooWide = () => box.scrollWidth > box.clientWidth;
  // Only a box that can take the focus gets the keys.
  new ResizeObserver(() => (isTooWide() ? box.setAttribute("tabindex", 0) : box.removeAttribute("tabindex"))).observe(box);
  box.addEventListener("keydown", (event) => {
    if (event.key.startsWith("Arrow") && isTooWide()) event.stopPropagation();
  });
}
