//! The mdBook preprocessor. It reads reports, and never runs a snippet.

use std::io::{Read, Write};
use std::path::Path;

use mdbook_preprocessor::book::{Book as Chapters, Chapter};
use mdbook_preprocessor::errors::Result as MdbookResult;
use mdbook_preprocessor::{Preprocessor, PreprocessorContext};

use crate::book::Book;
use crate::book::page;
use crate::error::{Error, Result};
use crate::report::evidence::Evidence;
use crate::site::{Site, badge, evidence_page};

/// Gives each snippet a badge that says how it is checked, and fills in the evidence page.
#[derive(Debug, Clone, Copy, Default)]
pub struct Proof;

impl Preprocessor for Proof {
    fn name(&self) -> &str {
        "proof"
    }

    fn run(&self, context: &PreprocessorContext, chapters: Chapters) -> MdbookResult<Chapters> {
        Ok(preprocess(&context.root, chapters)?)
    }

    fn supports_renderer(&self, renderer: &str) -> MdbookResult<bool> {
        Ok(renderer == "html")
    }
}

/// Speaks mdBook's protocol for external preprocessors.
pub(crate) fn filter(input: impl Read, mut output: impl Write) -> Result<()> {
    let (context, chapters) = mdbook_preprocessor::parse_input(input).map_err(|cause| {
        Error::Setup(format!("without a command, this is a preprocessor for mdBook 0.5. See --help ({cause:#})"))
    })?;
    let json = serde_json::to_vec(&preprocess(&context.root, chapters)?).expect("plain data");
    output.write_all(&json).map_err(Error::io("standard output".as_ref()))
}

fn preprocess(root: &Path, mut chapters: Chapters) -> Result<Chapters> {
    let book = Book::open(root)?;
    let evidence = Evidence::of(&book)?;
    let mut site = Site { book: &book, evidence, chapters: Vec::new(), evidence_page: None };
    for chapter in chapters.chapters() {
        let (Some(page), Some(path)) = (site.page_of(chapter), &chapter.path) else {
            continue;
        };
        site.chapters.push((page, path.display().to_string()));
        if evidence_page::marker(&chapter.content).is_some() {
            site.evidence_page = Some(path.display().to_string());
        }
    }
    let mut outcome = Ok(());
    chapters.for_each_chapter_mut(|chapter| {
        if let Err(error) = rewrite(&site, chapter) {
            outcome = Err(error);
        }
    });
    outcome.map(|()| chapters)
}

fn rewrite(site: &Site<'_>, chapter: &mut Chapter) -> Result<()> {
    let (Some(page), Some(path)) = (site.page_of(chapter), &chapter.path) else {
        return Ok(());
    };
    let depth = path.parent().map_or(0, |folder| folder.iter().filter(|name| *name != ".").count());
    let to_top = "../".repeat(depth);
    // Includes have moved the blocks, but only what is on disk was checked.
    let blocks = page::parse(&page.path, &chapter.content)?;
    if blocks.len() != page.snippets.len() {
        return Err(Error::Setup(format!(
            "another preprocessor added or removed `console` blocks in {}. Name it under `before` \
             in [preprocessor.proof]",
            page.name
        )));
    }
    let mut content = String::new();
    let mut copied = 0;
    for (block, snippet) in blocks.iter().zip(&page.snippets) {
        // HTML that starts with a comment ends with its line, so it fits wherever a fence does.
        content.extend([&chapter.content[copied..block.span.start], "<!---->"]);
        if copied == 0 {
            content += &badge::style();
        }
        content += &badge::snippet(site, page, snippet, &to_top);
        copied = block.span.start + chapter.content[block.span.clone()].trim_end().len();
    }
    content += &chapter.content[copied..];
    if let Some(span) = evidence_page::marker(&content) {
        content.replace_range(span, &evidence_page::render(site, &to_top));
    }
    chapter.content = content;
    Ok(())
}
