"""The steps behind the handles' methods: check, preflight, launch, edit, wait and delete."""
