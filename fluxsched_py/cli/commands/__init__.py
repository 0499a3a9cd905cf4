"""One file or folder for each subcommand. None of them imports another."""
