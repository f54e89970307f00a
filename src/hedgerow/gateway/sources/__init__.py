"""Where `watch` gets its flows: a growing log, finished files, a pipe or an interface."""
