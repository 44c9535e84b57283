"""One reader and one writer for each keyword of a group. Writers check their argument."""
