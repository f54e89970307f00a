"""The operator's web page. It is rendered on the server, and has no scripts."""
