"""The native back end: it runs what `_compiler` builds, over groups of seeds and over rounds."""
