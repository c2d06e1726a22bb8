//! Speaks to mdBook: takes its settings and chapters, and gives them back with badges.
//!
//! Results belong to the pages on disk, while mdBook's text may have been edited on the way. Each block
//! in that text is paired with the snippet that it came from, and one that has no partner gets no badge.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use mdbook_preprocessor::book::{Book as Chapters, Chapter};
use mdbook_preprocessor::errors::Result as MdbookResult;
use mdbook_preprocessor::{Preprocessor, PreprocessorContext};
use pulldown_cmark::{CodeBlockKind, Event, Tag};

use crate::book::config::Config;
use crate::book::parse::parse;
use crate::book::{Book, chapters, markdown};
use crate::error::{Error, Mistake, Result};
use crate::files::relative_path;
use crate::report::evidence::Evidence;
use crate::report::markup::plain;
use crate::site::{Site, badge, evidence_page};

/// Gives each snippet a badge that says how it is checked, and fills in the evidence page.
#[derive(Debug, Clone, Copy, Default)]
pub struct Proof;

impl Preprocessor for Proof {
    fn name(&self) -> &str {
        "proof"
    }

    fn run(&self, context: &PreprocessorContext, chapters: Chapters) -> MdbookResult<Chapters> {
        Ok(preprocess(context, chapters)?)
    }

    fn supports_renderer(&self, renderer: &str) -> MdbookResult<bool> {
        Ok(renderer == "html")
    }
}

/// Speaks mdBook's protocol for external preprocessors.
pub(crate) fn filter(input: impl Read, mut output: impl Write) -> Result<()> {
    let unreadable = |cause: String| {
        Error::Setup(format!("without a command, this is a preprocessor for mdBook 0.5. See --help ({cause})"))
    };
    let input = io::read_to_string(input).map_err(|cause| unreadable(cause.to_string()))?;
    let json = match mdbook_preprocessor::parse_input(input.as_bytes()) {
        Ok((context, chapters)) => serde_json::to_vec(&preprocess(&context, chapters)?),
        Err(cause) => {
            let pair = serde_json::from_str::<[serde_json::Value; 2]>(&input);
            let [_, book] = pair.map_err(|_| unreadable(format!("{cause:#}")))?;
            warn("badges need mdBook 0.5, so this book gets none");
            serde_json::to_vec(&book)
        }
    };
    output.write_all(&json.expect("plain data")).map_err(Error::io("standard output".as_ref()))
}

fn warn(message: &str) {
    let _ = writeln!(io::stderr(), "mdbook-proof: warning: {message}");
}

fn preprocess(context: &PreprocessorContext, mut chapters: Chapters) -> Result<Chapters> {
    let root = context.root.canonicalize().map_err(Error::io(&context.root))?;
    let config = Config::from_mdbook(&root, &context.config)?;
    let mut files = Vec::new();
    for chapter in chapters.chapters() {
        // A preprocessor may have added chapters that are on no disk.
        let file =
            chapter.source_path.as_ref().map(|path| config.src.join(path)).filter(|file| root.join(file).is_file());
        files.extend(file.map(|file| chapters::Chapter { file, title: chapter.name.clone() }));
    }
    let book = Book::from_chapters(config, &files)?;
    let evidence = Evidence::for_build(&book);
    let recorded = Evidence::recorded(&book);
    book.errors.iter().for_each(|error| warn(&error.to_string()));
    evidence.warnings.iter().chain(&recorded.warnings).for_each(|message| warn(message));

    let verdicts = evidence.verdicts(&book)?;
    let (warnings, recorded) = (&evidence.warnings, &recorded);
    let mut site = Site { book: &book, verdicts, recorded, warnings, paths: Default::default(), evidence_page: None };
    for chapter in chapters.chapters() {
        let Some(path) = chapter.path.as_ref().map(|path| path.display().to_string()) else { continue };
        if evidence_page::marker(&chapter.content).is_some() {
            site.evidence_page = Some(path.clone());
        }
        site.paths.extend(source_of(&book, chapter).map(|source| (source, path)));
    }
    chapters.for_each_chapter_mut(|chapter| {
        let Some(path) = &chapter.path else { return };
        let to_top = "../".repeat(path.parent().map_or(0, |folder| folder.iter().filter(|name| *name != ".").count()));
        let source = source_of(&book, chapter);
        if let Some(index) = book.pages.iter().position(|page| Some(&page.path) == source.as_ref()) {
            chapter.content = mistakes(&book, index) + &add_badges(&site, index, &chapter.content, &to_top);
        }
        if let Some(span) = evidence_page::marker(&chapter.content) {
            chapter.content.replace_range(span, &evidence_page::render(&site, &to_top));
        }
    });
    Ok(chapters)
}

fn source_of(book: &Book, chapter: &Chapter) -> Option<PathBuf> {
    book.config.root.join(&book.config.src).join(chapter.source_path.as_ref()?).canonicalize().ok()
}

/// A box for the top of the page at `index`, since under `mdbook serve` its author looks at the browser.
fn mistakes(book: &Book, index: usize) -> String {
    let errors = &book.pages[index].errors;
    if errors.is_empty() {
        return String::new();
    }
    let mut text = "> [!CAUTION]\n> No snippet can be checked until this is fixed:\n".to_owned();
    for Mistake { path, line, message } in errors {
        let file = relative_path(&book.config.root, path);
        text += &format!("> - {}\n", plain(&format!("{}:{line}: {message}", file.display())));
    }
    text + "\n"
}

/// `text` is mdBook's version of the page at `index`.
fn add_badges(site: &Site<'_>, index: usize, text: &str, to_top: &str) -> String {
    let page = &site.book.pages[index];
    let mut blocks = parse(text, &site.book.config).snippets;
    blocks.retain(|block| !block.is_hidden());
    let on_disk: Vec<usize> = (0..page.snippets.len()).filter(|&at| !page.snippets[at].is_hidden()).collect();
    // Inside a container that no preprocessor has opened, mdBook would show a badge's HTML as text.
    let is_fence = |event: &Event<'_>| matches!(event, Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))));
    let fences: HashSet<usize> =
        markdown::events(text).filter(|(event, _)| is_fence(event)).map(|(_, span)| span.start).collect();
    let (mut content, mut copied, mut next) = (String::new(), 0, 0);
    for (position, block) in blocks.iter().enumerate() {
        // If blocks were added or removed, only their commands can tell which is which.
        let is_partner = |at: &usize| page.snippets[on_disk[*at]].command_texts() == block.command_texts();
        let partner =
            if blocks.len() == on_disk.len() { Some(position) } else { (next..on_disk.len()).find(is_partner) };
        let Some(partner) = partner else {
            warn(&format!("{}: another preprocessor wrote `{}`, which is not checked", page.name, block.title()));
            continue;
        };
        next = partner + 1;
        if !fences.contains(&block.span.start) {
            continue;
        }
        // HTML that starts with a comment ends with its line, so it fits wherever a fence does.
        content.extend([&text[copied..block.span.start], "<!---->"]);
        if copied == 0 {
            content += &badge::style_and_script();
        }
        content += &badge::render(site, block, index, on_disk[partner], to_top);
        copied = block.span.start + text[block.span.clone()].trim_end().len();
    }
    content + &text[copied..]
}
