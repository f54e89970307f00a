"""The report's tables. Numbered ones are the equivalents of the stress-testing paper's."""
