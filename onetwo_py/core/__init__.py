"""Content, execution, scope, tracing and caching, on the standard library alone."""
