addEventListener('DOMContentLoaded', () => {
  /* The text to copy travels in an attribute, where mdBook's search does not index it a second time. */
  for (const code of document.querySelectorAll('.proof code[data-copy]')) {
    code.textContent = code.dataset.copy;
  }
  /* mdBook turns the page at an arrow key. In a snippet that is too wide, the key scrolls it instead. */
  for (const samp of document.querySelectorAll('.proof samp')) {
    samp.addEventListener('keydown', event => {
      if (event.key.startsWith('Arrow') && samp.scrollWidth > samp.clientWidth) event.stopPropagation();
    });
  }
});
