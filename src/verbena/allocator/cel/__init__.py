"""Device selectors, on cel-expr-python."""
