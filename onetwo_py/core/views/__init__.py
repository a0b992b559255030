"""How content and traces look, as text and as HTML."""
