"""What `evtype effect` found, in words and as a page."""
