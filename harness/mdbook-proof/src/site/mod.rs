//! The mdBook preprocessor: a badge on each snippet, and the evidence page.
//!
//! It reads pages and reports. It never runs a snippet or writes a file, so building a book is quick and
//! safe. Text from pages and reports is always escaped.

mod badge;
pub(crate) mod evidence_page;
pub(crate) mod preprocess;

use mdbook_preprocessor::book::Chapter;

use crate::book::Book;
use crate::book::page::Page;
use crate::report::evidence::Evidence;

/// The book as it is on disk, what is known about it, and where its pages will be.
pub(crate) struct Site<'a> {
    pub book: &'a Book,
    pub evidence: Evidence,
    /// Each page that is a chapter, with its path in the built book.
    pub chapters: Vec<(&'a Page, String)>,
    pub evidence_page: Option<String>,
}

impl<'a> Site<'a> {
    fn page_of(&self, chapter: &Chapter) -> Option<&'a Page> {
        let source = self.book.root.join(&self.book.config.src).join(chapter.source_path.as_ref()?);
        let source = source.canonicalize().ok()?;
        self.book.pages.iter().find(|page| page.path == source)
    }
}
