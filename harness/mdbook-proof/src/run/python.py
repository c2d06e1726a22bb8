"""Runs the statements of a page's Python sessions, as the interactive prompt would. See python.rs."""


def main() -> None:
    import sys

    _, path, tag = sys.argv
    sys.argv = [""]
    scope = globals()
    del scope["main"]
    scope["__doc__"] = None
    marks = open(97, "w")
    for line in open(path, encoding="utf-8", newline="\n"):
        source = line.replace("\x1d", "\n")
        outcome = "done"
        try:
            # The prompt accepts a statement that is only a comment, and `compile` does not.
            if any(text.strip()[:1] not in ("", "#") for text in source.split("\n")):
                exec(compile(source, "<stdin>", "single"), scope)
        except SystemExit:
            raise
        except BaseException as error:
            outcome = "failed"
            frames = error.__traceback__ and error.__traceback__.tb_next
            sys.excepthook(type(error), error.with_traceback(frames), frames)
        print(f"{tag}answer\x1f{outcome}", file=marks, flush=True)


main()
