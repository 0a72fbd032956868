"""Reading a study, and the components that it names, from TOML."""
