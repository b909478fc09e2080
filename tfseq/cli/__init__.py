"""The `tfseq` command. Each subcommand's module has its arguments, its result and its tables."""
