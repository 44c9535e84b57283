"""The file that holds a recording. docs/formats.md describes its format."""
