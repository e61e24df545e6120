"""Who said what, on text and times: reading transcripts, giving their words to speakers, and writing them."""
