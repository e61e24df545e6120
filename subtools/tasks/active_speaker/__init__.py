"""Whether each visible face is audibly speaking, in the design of LoCoNet."""
