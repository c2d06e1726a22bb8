/* Not every browser unfolds a page's rows for a link to one of them. */
for (const event of ['DOMContentLoaded', 'hashchange']) {
  addEventListener(event, () => {
    const row = document.getElementById(location.hash.slice(1));
    if (!row?.closest('.proof-page')) return;
    row.closest('.proof-page').open = true;
    row.scrollIntoView();
  });
}
