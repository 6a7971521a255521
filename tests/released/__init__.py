"""What release 9acb8fb stores and offers, which every later version must keep.

    test_stored.py      Keys, records and counters on each store, against the text files in stored/.
    test_marks_and_readers.py
                        The same for `once` and shared locks, which came later.
    test_surface.py     Python, TypeScript, Rust, the command and URLs, against the files in surface/.
    test_old_and_new.py The release itself, built from git's history, beside today's code. It is slow.

A failure that shows a line removed or changed is a break: fix the code. To add something on purpose:

- For a Python name or argument, a Node export, a flag or something stored, run the failing test with
  CROSSLOCK_RECORD=1 and review the diff. That adds lines and files, and refuses to change or remove a line.
- Write a TypeScript member or option in surface/node.mts, a Rust item in core/tests/surface.rs, and a URL
  option or scheme in surface/urls.txt.
- A new store needs a class in readers.py before it can be recorded.
"""
