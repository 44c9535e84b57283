"""Reading and saving YAML and JSON files as people really keep them."""
