"""The `tfseq` command.

Each subcommand is a module that is listed in `main.py`. Its docstring is its help, and it has:

- `EXAMPLES`, the command lines with which the help ends;
- `add_arguments(parser)`, which declares its flags;
- `run(arguments)`, which does the work and returns a result that JSON can hold;
- `show(result)`, which prints that result for people.
"""
