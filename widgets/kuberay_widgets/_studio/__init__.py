"""The Studio, with one file for each step."""
