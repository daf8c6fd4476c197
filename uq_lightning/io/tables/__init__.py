"""From label files and workbooks to rows of text."""
