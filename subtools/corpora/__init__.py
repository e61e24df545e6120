"""One importer per corpus layout, and the generated demo corpus."""
