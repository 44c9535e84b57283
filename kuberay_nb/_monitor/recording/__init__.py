"""The file that holds a recording. docs/security.md describes its format."""
