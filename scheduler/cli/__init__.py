"""The command line. A command imports its needs only when it runs, so that `--help` is quick."""
