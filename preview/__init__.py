"""Private: the HTML preview."""
