"""One module for each command: its docstring is the help, beside `USAGE`, `arguments(parser)` and `run(...)`.

They are all imported for every command, so each imports what is slow only in `run`.
"""

COMMANDS = (
    *("demo", "simulate", "inspect", "train", "update", "tune"),
    *("evaluate", "predict", "explain", "report", "compare"),
    *("serve", "export", "shrink", "embeddings"),
)
