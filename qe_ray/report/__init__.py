"""Self-contained HTML pages: Jinja escapes all text, and Matplotlib draws inline SVG."""
