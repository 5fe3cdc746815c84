"""From run folders to tables, figures and exported policies."""
